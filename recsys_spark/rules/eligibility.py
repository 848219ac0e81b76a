"""Working out which items a list may hold."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.engine.shape import CandidateFilter, indices_of
from recsys_spark.errors import InputError
from recsys_spark.histories.log import Log
from recsys_spark.inputs.parsing.conditions import with_condition
from recsys_spark.inputs.settings import TextFormat
from recsys_spark.inputs.side_tables import match_ids, read_side_table
from recsys_spark.rules.catalogue import Catalogue
from recsys_spark.rules.settings import RulesSettings
from recsys_spark.spark.workspace import Workspace


def filter_items(
    workspace: Workspace,
    ids: pa.Array,
    rules: RulesSettings,
    k: int,
    catalogue: Catalogue | None,
    log: Callable[[], Log],
) -> tuple[CandidateFilter, dict[str, tuple[int, int]]]:
    """Also, for each file that is read, its number of items and how many of those the model knows."""
    sizes = {"items.path": (len(catalogue.ids), int((indices_of(catalogue.ids, ids) >= 0).sum()))} if catalogue else {}

    def among(items: DataFrame) -> np.ndarray:
        positions = indices_of(items.select("item").distinct().toArrow()["item"], ids)
        return np.bincount(positions[positions >= 0], minlength=len(ids)) > 0

    def listed(path: str, setting: str) -> np.ndarray:
        given = read_side_table(workspace.spark, workspace.temp_table, path, TextFormat(), {"item": None}, setting)
        found = among(match_ids(given, "item", workspace.share(pa.table({"item": ids}))))
        sizes[setting] = given.select("item").distinct().count(), int(found.sum())
        return found

    eligible = np.ones(len(ids), bool)
    if rules.allow:
        eligible &= listed(rules.allow, "rules.allow")
    if rules.block:
        eligible &= ~listed(rules.block, "rules.block")
    if rules.active_days:
        events = log()
        eligible &= among(events.events.where(events.within(rules.active_days, "rules.active_days")))
    if rules.where:
        marked = with_condition(_required(catalogue, "rules.where").frame, rules.where, "_meets", "rules.where")
        eligible &= among(marked.where(F.col("_meets")))

    category = np.full(len(ids), -1, np.int32)
    if rules.per_category:
        category = category_numbers(_required(catalogue, "rules.per_category"), ids)
    return CandidateFilter(ids, eligible, category, rules.per_category or 0, rules.repeats, k), sizes


def category_numbers(catalogue: Catalogue, ids: pa.Array) -> np.ndarray:
    """For each of `ids`, a number that stands for its category, or -1."""
    known = catalogue.categories()
    numbers = indices_of(known["category"], pc.unique(known["category"].drop_null()).sort())
    return np.append(numbers, np.int32(-1))[indices_of(ids, known["item"].combine_chunks())]


def _required(catalogue: Catalogue | None, setting: str) -> Catalogue:
    if catalogue is None:
        raise InputError(f"{setting} needs a catalogue. Give one in items.path.")
    return catalogue
