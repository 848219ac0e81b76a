"""Settling the rows of contents that no path holds any more. They leave only by a clear correction or a setting."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import reduce

from pyspark.sql import functions as F

from recsys_spark.errors import InputError, setting_line
from recsys_spark.inputs.parsing.rows import EVENT_SCHEMA
from recsys_spark.inputs.profile import Profile, Tally, profile_of
from recsys_spark.times import DAY
from recsys_spark.warehouse.comparison import KEEP_ALL, KEEP_NONE, Comparison, Verdict
from recsys_spark.warehouse.ledger import Content
from recsys_spark.warehouse.records import FileNote
from recsys_spark.warehouse.revision import Revision, is_from


@dataclass(frozen=True)
class Departure:
    """A content, and what is now at its path: `successor` is a source number, and None if that is withdrawn or gone."""

    digest: str
    content: Content
    path: str
    is_overwritten: bool
    successor: int | None = None
    on_change: str = "auto"


def may_be_repeated(content: Content, tally: Tally | None, arrived: Profile) -> bool:
    """Whether new files could be another export of a content that has gone, as when Spark writes a folder again."""
    if tally is None or not arrived.sources:
        return False
    if tally.first is None or tally.last is None:
        return content.status == "current"
    return any(tally.first // DAY <= day <= tally.last // DAY for day in arrived.days)


def settle(
    revision: Revision, departures: Sequence[Departure], arrived: Collection[int]
) -> tuple[list[FileNote], Profile | None]:
    """Store each event once. Returns what was done, and the profile of the `arrived` sources' rows that are new.

    That is None if they all are.
    """
    ledger, sources = revision.ledger, revision.rows().profile.sources
    for departure in departures:
        if departure.content.number not in sources and departure.is_overwritten:
            del ledger.contents[departure.digest]
    departures = [departure for departure in departures if departure.content.number in sources]
    if not departures:
        return [], None
    comparison = _compare(revision, departures, arrived, sources.keys())
    verdicts = {}
    for departure in departures:
        content = departure.content
        if departure.is_overwritten or comparison.is_repeated(content.number, arrived):
            verdicts[content.number] = _verdict(revision, comparison, departure, arrived)
    if not verdicts:
        return [], None

    stays = reduce(
        lambda others, number: F.when(F.col("source") == number, verdicts[number].keeps()).otherwise(others),
        _with_missing_rows(comparison, verdicts),
        F.lit(False),
    )
    left = comparison.rows.where(F.col("differs") & ~F.col("is_new") & is_from(verdicts) & stays).select(*EVENT_SCHEMA)
    revision.drop(verdicts, revision.batches)
    if any(verdict != KEEP_NONE for verdict in verdicts.values()):
        revision.store(left, revision.batches, int(comparison.of_sources(verdicts)["differ"].sum()))
    kept, notes = revision.rows().profile.sources, []
    for departure in (departure for departure in departures if departure.content.number in verdicts):
        number = departure.content.number
        del ledger.contents[departure.digest]
        if number in kept:
            ledger.leave(departure.content)
        if departure.content.status != "left":
            notes.append(_note(comparison, departure, kept[number].rows if number in kept else 0))
    return notes, profile_of(
        comparison.rows.where(F.col("differs") & F.col("is_new") & is_from(arrived)), ["timestamp", "rating"]
    )


def _compare(
    revision: Revision, departures: Sequence[Departure], arrived: Collection[int], stored: Collection[int]
) -> Comparison:
    old = [departure.content.number for departure in departures]
    new = {*arrived, *(one.successor for one in departures if one.successor is not None)} & set(stored)
    old_rows = revision.rows_of(old)
    filled = [set(revision.rows(revision.holding(numbers)).profile.filled) for numbers in (old, new) if numbers]
    overwritten = is_from([departure.content.number for departure in departures if departure.is_overwritten])
    new_rows = revision.rows_of(new) if new else old_rows.limit(0)
    # The times of rejected rows count too, and `filled` speaks only of kept ones.
    times = {"timestamp"} & revision.ledger.memory.columns.keys() if not all(filled) else set()
    return Comparison.of(old_rows, new_rows, set.intersection(*filled) | times, overwritten, revision.new_temp())


def _with_missing_rows(comparison: Comparison, verdicts: dict[int, Verdict]) -> list[int]:
    missing = comparison.of_sources(verdicts).groupby("source")["differ"].sum()
    return [number for number, verdict in verdicts.items() if verdict != KEEP_NONE and missing.get(number)]


def _verdict(revision: Revision, comparison: Comparison, departure: Departure, arrived: Collection[int]) -> Verdict:
    content = departure.content
    if content.status != "current" or departure.on_change == "keep":
        return KEEP_ALL
    if departure.on_change == "replace":
        return KEEP_NONE
    has_rolled = any(one.status == "left" and one.origin == content.origin for one in revision.ledger.contents.values())
    successors = (
        [number for number in [departure.successor] if number is not None] if departure.is_overwritten else arrived
    )
    verdict = comparison.verdict(content.number, successors, has_rolled)
    if verdict.unclear:
        old = comparison.of_sources([content.number])
        change = (
            "has changed, and lacks" if departure.is_overwritten else "has gone, and the new files that repeat it lack"
        )
        raise InputError(
            f"{departure.path} {change} {old['kept_differ'].sum():,} of its {old['kept'].sum():,} stored rows: "
            f"{verdict.unclear}. Nothing was changed. If this is an accident, restore the input. If those rows were "
            'wrong, run with input.on_change = "replace", or remove the old rows with `recsys-spark withdraw`. '
            f"To keep them beside the new ones:{setting_line('input.on_change', 'keep')}"
        )
    return verdict


def _note(comparison: Comparison, departure: Departure, kept: int) -> FileNote:
    removed = int(comparison.of_sources([departure.content.number])["differ"].sum()) - kept
    added = int(comparison.of_sources([departure.successor])["differ"].sum()) if departure.successor is not None else 0
    outcome = "corrected" if removed else "rolled forward" if kept else "appended to" if added else "saved again"
    if not departure.is_overwritten:
        outcome = "replaced by new files"
    return FileNote(path=departure.path, outcome=outcome, removed=removed, added=added, kept=kept)
