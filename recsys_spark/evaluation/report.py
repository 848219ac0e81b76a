"""One HTML page on a comparison, with no script and no link."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from jinja2 import Environment, StrictUndefined
from pyspark.sql import functions as F

from recsys_spark.engine.shape import FALLBACK
from recsys_spark.evaluation import charts
from recsys_spark.evaluation.popularity import BANDS, shares
from recsys_spark.evaluation.results import Comparison
from recsys_spark.evaluation.splits import draw
from recsys_spark.evaluation.study import Study
from recsys_spark.evaluation.tuning import strength_of
from recsys_spark.models.base import Model
from recsys_spark.models.bayes.bernoulli import Bernoulli
from recsys_spark.models.bayes.multinomial import Multinomial
from recsys_spark.settings.sections import Settings
from recsys_spark.spark import passes
from recsys_spark.spark.frames import read_frame
from recsys_spark.storage import tables

_SMOOTHING = {"÷ 256": 1 / 256, "÷ 16": 1 / 16, "÷ 4": 1 / 4, "auto": 1, "× 4": 4, "× 16": 16}
_GAMMA = {"0": 0.0, "0.01": 0.01, "0.1": 0.1, "0.5": 0.5, "1": 1.0}
_MOST_ITEMS_UNPRUNED = 5000
_SAMPLE_USERS = 4
_SAMPLE_ITEMS = 8


def render_report(study: Study, models: Mapping[str, Settings], comparison: Comparison) -> str:
    """`comparison` must be the study's latest run. The charts of settings cost a further fit for each point."""
    samples = _samples(study, list(models))
    automatic = {kind().name: _automatic_smoothing(study, kind()) for kind in (Multinomial, Bernoulli)}
    by_smoothing: dict[str, list[Model]] = {
        kind().name: [kind(smoothing=automatic[kind().name] * factor) for factor in _SMOOTHING.values()]
        for kind in (Multinomial, Bernoulli)
    }
    by_gamma = {"bernoulli": [Bernoulli(gamma=gamma) for gamma in _GAMMA.values()]}
    if comparison.facts.items <= _MOST_ITEMS_UNPRUNED:
        by_gamma["bernoulli, unpruned"] = [Bernoulli(gamma=gamma, neighbours="all") for gamma in _GAMMA.values()]

    ndcg = [result.metrics["ndcg"] for result in comparison.results]
    template = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string(template).render(
        comparison=comparison,
        longest_bar=max(estimate.mean + (estimate.margin or 0) for estimate in ndcg) or 1,
        automatic=automatic,
        smoothing=_sweep(study, "smoothing", list(_SMOOTHING), by_smoothing),
        gamma=_sweep(study, "gamma", list(_GAMMA), by_gamma),
        bands=BANDS,
        popularity=[(result.label, result.popularity) for result in comparison.results]
        + [("what users chose", shares(study.wanted_by_band))],
        samples=samples,
        frame=charts,
    )


def _automatic_smoothing(study: Study, model: Model) -> float:
    return strength_of(study, study.settings.model_copy(update={"model": model}))


def _sweep(study: Study, setting: str, steps: list[str], lines: Mapping[str, Sequence[Model]]) -> charts.LineChart:
    tried = {
        f"{name}, {setting} {step}": study.settings.model_copy(update={"model": model})
        for name, line in lines.items()
        for step, model in zip(steps, line, strict=True)
    }
    found = iter(study.run(tried, accuracy_only=True))
    return charts.line_chart(steps, {name: [next(found).metrics["ndcg"] for _ in steps] for name in lines})


def _samples(study: Study, labels: list[str]) -> list[dict[str, Any]]:
    """A few users chosen by hash, and not by how well they were served. Their ids stay out of the page."""
    table, catalogue = study.base.holdout.table, study.base.training.catalogue
    order = F.size("items") == 0, draw(study.protocol.seed, "report", "user")
    users = read_frame(study.workspace.spark, table).orderBy(*order).limit(_SAMPLE_USERS).collect()
    ids = pa.array([user["user"] for user in users], tables.read_schema(table).field("user").type)
    lists = [
        passes.rows_with(study.workspace, study.lists_of(trial), "user", ids).sort_by("rank")
        for trial in range(len(labels))
    ]
    known = catalogue.titles() if catalogue else None
    titles = dict(zip(known["item"].to_pylist(), known["title"].to_pylist(), strict=True)) if known else {}

    def title(item: Any) -> str:
        return titles.get(item) or str(item)

    def entries(listed: pa.Table, user: Any) -> list[dict[str, Any]]:
        rows = listed.filter(pc.field("user") == user["user"]).slice(0, _SAMPLE_ITEMS).to_pylist()
        return [
            {"title": title(row["item"]), "hit": row["item"] in user["relevant"], "filler": row["source"] == FALLBACK}
            for row in rows
        ]

    return [
        {
            "history": [title(item) for item in sorted(user["items"])[:_SAMPLE_ITEMS]],
            "size": len(user["items"]),
            "relevant": len(user["relevant"]),
            "lists": {label: entries(listed, user) for label, listed in zip(labels, lists, strict=True)},
        }
        for user in users
    ]
