"""One user's history and list."""

from typing import Any

import pyarrow as pa

from recsys_spark.errors import InputError
from recsys_spark.inputs.ids import spellings
from recsys_spark.spark import passes
from recsys_spark.storage import tables
from recsys_spark.verification.run import requests_of
from recsys_spark.warehouse.records import Run
from recsys_spark.warehouse.store import Warehouse


def typed_ids(text: str, id_type: pa.DataType) -> pa.Array:
    """What an id typed on the command line could be, likeliest first."""
    try:
        return pa.array(spellings(text, pa.types.is_integer(id_type)), pa.string()).cast(id_type)
    except pa.ArrowInvalid:
        return pa.array([], id_type)


def find_history(warehouse: Warehouse, run: Run, user: str) -> dict[str, Any]:
    """The user's row of the histories that were scored."""
    requests = requests_of(warehouse, run)
    wanted = typed_ids(user, tables.read_schema(requests).field("user").type)
    found = {row["user"]: row for row in passes.rows_with(None, requests, "user", wanted).to_pylist()}
    for option in wanted.to_pylist():
        if option in found:
            return found[option]
    raise InputError(f"Run {run.id} has no user {user}.")


def titles_of(warehouse: Warehouse, run: Run, items: list[Any]) -> dict[Any, str]:
    if not run.lists or "titles" not in run.lists.checksums:
        return {}
    path = warehouse.table(run.lists, "titles")
    found = passes.rows_with(None, path, "item", pa.array(items).cast(tables.read_schema(path).field("item").type))
    return dict(zip(found["item"].to_pylist(), found["title"].to_pylist(), strict=True))


def show_user(warehouse: Warehouse, run: Run, user: str) -> dict[str, Any]:
    history, path = find_history(warehouse, run, user), warehouse.table(run.lists, "recommendations")
    wanted = pa.array([history["user"]], tables.read_schema(path).field("user").type)
    listed = passes.rows_with(None, path, "user", wanted).sort_by("rank").drop_columns("user").to_pylist()
    titles = titles_of(warehouse, run, [*history["items"], *(row["item"] for row in listed)])
    return {
        "user": history["user"],
        "history": [{"item": item, "title": titles.get(item)} for item in sorted(history["items"])],
        "recommendations": [row | {"title": titles.get(row["item"])} for row in listed],
    }
