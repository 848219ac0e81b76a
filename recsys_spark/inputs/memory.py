"""How a log has been read so far. A later night is read in the same way, or stops until settings say otherwise."""

import re
from collections.abc import Collection, Sequence

from pydantic import BaseModel

from recsys_spark.errors import InputError, setting_line
from recsys_spark.inputs.columns import IDS, ROLES, Chosen, bare, listed, matching, no_such_column, plain
from recsys_spark.inputs.settings import InputSettings
from recsys_spark.inputs.table import Table

_CONSEQUENCE = {
    "timestamp": "its events would count at every cut-off",
    "rating": "low ratings would count as interest",
    "quantity": "returns would count as interest",
    "refunded": "refunds would count as interest",
    "event": "refunds and dislikes would count as interest",
}


class Memory(BaseModel):
    columns: dict[str, list[str]] = {}  # For each role, the names that its column has had.
    optional: list[str] = []  # The roles for which some of the first files had no column.
    id_types: dict[str, str] = {}  # Spark's name for the type in which each kind of id is published.
    date_order: str | None = None
    rating_scale: tuple[float, float] | None = None
    unused: dict[str, str] = {}  # Columns that are not read, each with the role that it suggests.


def settle_columns(
    logs: Sequence[tuple[Table, Chosen]], settings: InputSettings, memory: Memory, accepted: Collection[int]
) -> Memory:
    """`memory` with the columns of these tables, if they agree with each other and with it.

    The sources in `accepted` were ingested before, and are being read again.
    """
    columns, optional = {}, list(memory.optional)
    for role in ROLES:
        given, earlier = settings.names(role), memory.columns.get(role, [])
        if given == () or (given is None and role in ("basket", "segment")):
            continue
        having = [(table, [table.names[n] for n in chosen[role]]) for table, chosen in logs if role in chosen]
        names = _distinct([name for _, own in having for name in own])
        for name in given or ():
            if logs and not matching(name, [*names, *earlier]):
                raise InputError(f"{logs[0][0].path}: {no_such_column(name, logs[0][0].names, f'input.{role}')}")
        if given is None and memory.columns:
            for table, own in having:
                _refuse_new_name(table, role, own[0], earlier)
        for table, chosen in logs if (having or earlier) and role not in (*optional, *settings.optional) else ():
            if role in chosen or all(source.number in accepted for source in table.sources):
                continue
            if memory.columns or given or role == "timestamp" or _could_be_renamed(table, [one for one, _ in having]):
                raise _lacks(table, role, [*earlier, *names], having[0][0].path if having else "the earlier input")
            optional.append(role)
        # A column that was read before, and is now passed over, must not come back when a setting is dropped.
        still_read = [name for name in earlier if not any(matching(name, table.names) for table, _ in having)]
        if found := _distinct([*names, *still_read]):
            columns[role] = found
    return memory.model_copy(update={"columns": columns, "optional": sorted(set(optional))})


def _distinct(names: Sequence[str]) -> list[str]:
    first: dict[str, str] = {}
    for name in names:
        first.setdefault(plain(name), name)
    return list(first.values())


def _refuse_new_name(table: Table, role: str, name: str, earlier: Sequence[str]) -> None:
    def stem(text: str) -> str:
        return re.sub("id$", "", bare(text)) if role in IDS else bare(text)

    if not earlier:
        raise InputError(
            f"{table.path} has the {role} column {name!r}, and the earlier input was read with none. To ignore it, "
            f'set input.{role} = "". To use it:{setting_line(f"input.{role}", name)}'
        )
    if stem(name) not in map(stem, earlier):
        raise InputError(
            f"{table.path}: the {role} would come from {name!r}, and it came from {listed(earlier)} before. "
            f"If the column was renamed:{setting_line(f'input.{role}', name)}"
        )


def _could_be_renamed(table: Table, others: Sequence[Table]) -> bool:
    """Whether the table has another's header, but for some names."""
    own = {plain(name) for name in table.names}
    return any(
        len(own) == len(theirs) and len(own - theirs) <= len(own) // 3
        for theirs in ({*map(plain, other.names)} for other in others)
    )


def _lacks(table: Table, role: str, names: Sequence[str], other: str) -> InputError:
    consequence = f", so {_CONSEQUENCE[role]}" if role in _CONSEQUENCE else ""
    return InputError(
        f"{table.path} has no {role} column, but {other} has {names[0]!r}{consequence}. Its columns are "
        f"{listed(table.names)}. If one of them is the {role}, name it in input.{role}, beside the old name: "
        f'input.{role} = ["{names[0]}", "NEW NAME"]. If some files have none:{setting_line("input.optional", [role])}'
    )
