"""What a run would make of an input, with nothing stored."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.errors import InputError, toml_value
from recsys_spark.histories.feedback import Feedback
from recsys_spark.histories.funnel import Funnel
from recsys_spark.inputs.columns import IDS
from recsys_spark.inputs.event_types import Kind
from recsys_spark.settings.sections import Given, Settings, storable
from recsys_spark.spark.session import sql_properties
from recsys_spark.times import from_micros
from recsys_spark.warehouse.batches import settle_feedback
from recsys_spark.work_folder import Read, WorkFolder

_SAMPLES = 3
_HEAVIEST = 5
_MEANING = {
    Kind.IGNORED: "ignored",
    Kind.REMOVAL: "takes interest back",
    Kind.REFUND: "takes interest back",
    Kind.DISLIKE: "takes interest back",
}


@dataclass(frozen=True)
class Inspection:
    files: int
    passed_over: dict[str, str]
    columns: dict[str, list[str]]
    samples: dict[str, list[str]]  # By role, as the input writes them.
    unused_columns: dict[str, str]
    id_types: dict[str, str]
    first_event: datetime | None
    newest_event: datetime | None
    event_types: list[dict[str, Any]]
    min_rating: float | None
    funnel: Funnel
    users: int
    heaviest: dict[str, list[tuple[Any, int]]]  # The users and the items with the most events.
    notes: list[str]

    def settings_file(self, given: Given) -> str:
        """TOML that reads the input in the same way, with the choices that are worth a look as comments."""
        lines = ["# Made by `recsys-spark inspect`. docs/settings.md lists every setting.", ""]
        chosen = {f"input.{role}": names[0] if len(names) == 1 else names for role, names in self.columns.items()}
        for key, value in (chosen | storable(given)).items():
            samples = self.samples.get(key.removeprefix("input."), [])
            name = ".".join(part if part.isidentifier() else toml_value(part) for part in key.split(".", 2))
            lines.append(
                f"{name} = {toml_value(value)}" + (f"  # such as {_comment(', '.join(samples))}" if samples else "")
            )
        for name, role in self.unused_columns.items():
            lines += [
                "",
                f"# Not read, though it could be the {role}:",
                f"# input.{role} = {_comment(toml_value(name))}",
            ]
        if self.min_rating is not None and "feedback.min_rating" not in given:
            lines += ["", "# The least rating that counts as interest:", f"# feedback.min_rating = {self.min_rating:g}"]
        if weights := {one["type"]: 1 for one in self.event_types if one["meaning"] == "counts"}:
            lines += [
                "",
                "# The event types to keep, each with its weight:",
                f"# feedback.events = {_comment(toml_value(weights))}",
            ]
        lines += ["", "# A catalogue gives titles, and lets rules use its columns:", '# items.path = "items.csv"']
        return "\n".join([*lines, ""])


def inspect_input(work_folder: WorkFolder, path: str, settings: Settings, as_of: datetime | None) -> Inspection:
    read = work_folder.store(path, settings)
    whole, memory = read.rows.log(settings.input), read.rows.memory
    settle_feedback(read.rows.profile, read.rows.profile, settings, memory)
    log = whole.until(as_of)
    if not log.rows:
        raise InputError(f"No event is earlier than --as-of {as_of:%Y-%m-%d %H:%M}.")
    with work_folder.workspace(settings) as workspace:
        facts = work_folder.prepare(workspace, log, settings).facts
    feedback, tally = Feedback.of(log, settings.feedback, settings.history), read.rows.profile.whole
    return Inspection(
        files=len(read.listing.sources),
        passed_over=read.listing.passed_over,
        columns=memory.columns,
        samples=_samples(read),
        unused_columns=memory.unused,
        id_types={role: "text" if kind == "string" else "integer" for role, kind in memory.id_types.items()},
        first_event=from_micros(tally.first) if log.newest and tally.first is not None else None,
        newest_event=log.newest,
        event_types=[
            {"type": name, "rows": log.event_types[name], "meaning": _MEANING.get(feedback.kinds[name], "counts")}
            for name in sorted(feedback.kinds, key=lambda name: -log.event_types[name])
        ],
        min_rating=feedback.least_rating,
        funnel=facts.funnel(tally, log),
        users=facts.users,
        heaviest={f"{role}s": _heaviest(log.events, role) for role in IDS},
        notes=[*read.events.notes, *facts.notes],
    )


def _samples(read: Read) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    with sql_properties(read.rows.spark, read.events.properties):
        for table, chosen in read.events.tables[:1]:
            values = table.samples([position for positions in chosen.values() for position in positions])
            for role, positions in chosen.items():
                found[role] = list(dict.fromkeys(value[:40] for n in positions for value in values[n] if value))[
                    :_SAMPLES
                ]
    return found


def _heaviest(events: DataFrame, role: str) -> list[tuple[Any, int]]:
    return [(one, count) for one, count in events.groupBy(role).count().orderBy(F.desc("count"), role).take(_HEAVIEST)]


def _comment(text: str) -> str:
    """Text from a file must not end its comment."""
    return "".join(character if character.isprintable() else " " for character in text)
