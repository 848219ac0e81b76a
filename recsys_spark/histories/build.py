"""Building the histories of a log, by either plan, and counting what the rules removed on the way."""

from collections.abc import Collection
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.errors import InputError
from recsys_spark.histories import block_grouping, join_grouping
from recsys_spark.histories.feedback import Feedback
from recsys_spark.histories.funnel import Funnel
from recsys_spark.histories.log import Log
from recsys_spark.histories.settings import FeedbackSettings, HistorySettings
from recsys_spark.histories.table import REMOVED
from recsys_spark.inputs.event_types import Kind
from recsys_spark.inputs.parsing.values import canonical_text
from recsys_spark.inputs.profile import Tally
from recsys_spark.inputs.settings import InputSettings
from recsys_spark.spark.frames import read_frame
from recsys_spark.spark.workspace import Workspace


@dataclass(frozen=True)
class HistoryFacts:
    """`ignored` counts the events of types that are not kept, and `removed` the pairs that each rule took away."""

    users: int
    interactions: int
    notes: list[str]
    ignored: int
    removed: dict[str, int]

    def funnel(self, rows: Tally, log: Log) -> Funnel:
        """`rows` are all that are stored, and `log` is the part of them that the histories were built from."""
        unused = {
            "repeated by overlapping files": log.repeated,
            "after the cut-off": rows.kept - log.repeated - log.rows,
            "of other event types": self.ignored,
        }
        return Funnel(
            rows_read=rows.rows,
            rejected=rows.rejected,
            unused={why: count for why, count in unused.items() if count},
            pairs=self.interactions + sum(self.removed.values()),
            removed=self.removed,
        )

    def require_interest(self) -> None:
        if not self.interactions:
            causes = self.removed | (
                {"events of other types than feedback.events": self.ignored} if self.ignored else {}
            )
            counts = ", ".join(f"{count:,} {why}" for why, count in causes.items())
            raise InputError(
                f"No event counts as interest: {counts}." + "".join(f" Note that {note}." for note in self.notes)
            )


def write_histories(
    workspace: Workspace,
    log: Log,
    feedback: FeedbackSettings,
    settings: HistorySettings,
    path: str,
    undeclared: Collection[str] = (),
) -> HistoryFacts:
    """`undeclared` names the roles, `user` or `item`, whose text ids might really be numbers."""
    rules, group = (
        Feedback.of(log, feedback, settings),
        (block_grouping if workspace.plan == "block" else join_grouping).group,
    )
    totals = group(workspace, log, rules, settings, path)
    for role in undeclared:
        if totals[f"decimal_{role}"]:
            _refuse_two_spellings(read_frame(workspace.spark, path), role)
    remarks = {
        f"histories sampled down to {settings.max_items:,} items for counting: {totals['capped']:,}": totals["capped"],
        "a few events are dated long after the others, and do not decide what is recent": log.newest
        and log.latest != log.newest,
    }
    return HistoryFacts(
        users=totals["users"],
        interactions=totals["interactions"],
        notes=[*rules.notes, *(note for note, applies in remarks.items() if applies)],
        ignored=sum(log.event_types[name] for name, kind in rules.kinds.items() if kind == Kind.IGNORED),
        removed={why: totals[outcome.name] for outcome, why in REMOVED.items() if totals[outcome.name]},
    )


def undeclared_roles(settings: InputSettings) -> list[str]:
    return [role for role, kind in (("user", settings.user_type), ("item", settings.item_type)) if kind == "auto"]


def _refuse_two_spellings(histories: DataFrame, role: str) -> None:
    """An export that passed through floats writes 17850 as 17850.0, which must not become a second id."""
    held = F.explode(F.concat("items", "seen", "excluded")) if role == "item" else F.col("user")
    by_form = histories.select(held.alias("id")).groupBy(canonical_text(F.col("id")))
    clash = by_form.agg(F.min("id").alias("one"), F.max("id").alias("other")).where("one != other").first()
    if clash:
        raise InputError(
            f"The {role} ids {clash['one']} and {clash['other']} look like one number written in two ways. "
            f'Set input.{role}_type = "integer" to read them as one, or "text" to keep them apart.'
        )
