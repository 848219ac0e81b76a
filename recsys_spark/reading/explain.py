"""Taking a user's scores apart: what each history item adds, and what the background does."""

from typing import Any

import numpy as np
import pyarrow as pa

from recsys_spark.engine.shape import Scores, indices_of
from recsys_spark.errors import InputError
from recsys_spark.models.fitted import Fitted
from recsys_spark.reading.show import find_history, titles_of, typed_ids
from recsys_spark.rules.fallback import read_fallback
from recsys_spark.spark import passes
from recsys_spark.storage import tables
from recsys_spark.warehouse.records import Run
from recsys_spark.warehouse.store import Warehouse


def explain(warehouse: Warehouse, run: Run, user: str, item: str | None = None) -> dict[str, Any]:
    """For each item of the list, or for `item` even if it is not listed: `because` and `background` sum to `total`."""
    path = warehouse.table(run.lists, "recommendations")
    assert run.model and run.lists
    fitted = Fitted.load(warehouse.at(run.model.path))
    if fitted.model.by_similar_users:
        raise InputError(f"{fitted.model.name} scores by users, not items. Export the table similar_users instead.")
    history = find_history(warehouse, run, user)
    wanted = pa.array([history["user"]], tables.read_schema(path).field("user").type)
    listed = {row["item"]: row for row in passes.rows_with(None, path, "user", wanted).sort_by("rank").to_pylist()}
    items = list(listed) if item is None else [_known_item(fitted, item)]

    keys = indices_of(pa.array(history["items"]), fitted.ids)
    if (keys >= 0).any():
        scores, role, x = fitted.scores, "item", np.array(history["weights"] or np.ones(len(keys)))
        # Beyond the popularity term's one factor, a background stands for the pairs that have no row.
        meaning = "popularity" if scores.background.rank <= 1 else "popularity, and the history with no pair counts"
    else:
        scores, role, x = read_fallback(warehouse.at(run.lists.path)), "segment", np.ones(1)
        keys, meaning = indices_of(pa.array([history["segment"]], pa.string()), scores.keys), "recent popularity"
    parts = _take_apart(scores, role, keys[keys >= 0], x[keys >= 0], indices_of(pa.array(items), fitted.ids))

    causes = [cause for part in parts for cause in part["because"] if role == "item"]
    titles = titles_of(warehouse, run, [*items, *(cause["item"] for cause in causes)]) if items else {}
    for cause in causes:
        cause["title"] = titles.get(cause["item"])
    explained = [
        {"item": one, "title": titles.get(one)}
        | {name: listed.get(one, {}).get(name) for name in ("rank", "score", "source")}
        | part
        for one, part in zip(items, parts, strict=True)
    ]
    return {"user": history["user"], "background_is": meaning, "recommendations": explained}


def _known_item(fitted: Fitted, text: str) -> Any:
    for index in indices_of(typed_ids(text, fitted.ids.type), fitted.ids):
        if index >= 0:
            return fitted.ids[index].as_py()
    raise InputError(f"The model has no item {text}.")


def _take_apart(
    scores: Scores, role: str, keys: np.ndarray, x: np.ndarray, candidates: np.ndarray
) -> list[dict[str, Any]]:
    rows = passes.rows_with(None, scores.weights, "item", pa.array(keys, pa.int32()))
    strengths = dict(zip(keys.tolist(), x.tolist(), strict=True))
    causes: dict[int, list[dict[str, Any]]] = {candidate: [] for candidate in candidates.tolist()}
    for row in rows.filter(np.isin(np.asarray(rows["candidate"]), candidates)).sort_by("item").to_pylist():
        causes[row["candidate"]].append(
            {
                role: scores.keys[row["item"]].as_py(),
                # 0 is stored for a pair that was not counted, and -1 for one that no user has.
                "users": max(row["users"], 0) if row["users"] else None,
                "x": strengths[row["item"]],
                "weight": row["weight"],
                "contribution": strengths[row["item"]] * row["weight"],
            }
        )
    f = scores.background.constants + x @ scores.background.history[keys]
    return [
        {
            "because": sorted(because, key=lambda cause: -abs(cause["contribution"])),
            "background": background,
            "total": background + sum(cause["contribution"] for cause in because),
        }
        for because, background in zip(
            causes.values(), (scores.background.candidate[candidates] @ f).tolist(), strict=True
        )
    ]
