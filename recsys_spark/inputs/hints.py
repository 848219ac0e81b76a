"""Columns that are not read, and look as if they should be."""

import re
from collections.abc import Collection, Sequence

from pyspark.sql.types import AtomicType

from recsys_spark.inputs.columns import Chosen
from recsys_spark.inputs.event_types import Kind, kind_of
from recsys_spark.inputs.table import Table
from recsys_spark.inputs.usual_names import SUGGESTIVE_WORDS

_MOST_COLUMNS = 300
_MOST_TYPES = 30
_DATE = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|.*\d\d:\d\d.* \d{4}$|1[2-9]\d{8}(\d{3}){0,3}$")
_STARS = re.compile(r"[0-5]([.,][05]0*)?$")


def unused_columns(table: Table, chosen: Chosen, switched_off: Collection[str]) -> dict[str, str]:
    """Each such column's name, with the role that its name or its first values suggest."""
    used = {position for positions in chosen.values() for position in positions}
    others = [
        position
        for position, field in enumerate(table.fields)
        if position not in used and field.name and not field.lists and isinstance(field.kind, AtomicType)
    ]
    open_roles = [role for role in SUGGESTIVE_WORDS if role not in chosen and role not in switched_off]
    found = {table.names[twin]: "item" for twin in table.header.twins(chosen["item"])}
    for position, sample in table.samples(others[:_MOST_COLUMNS]).items():
        name, values = table.names[position], [value for value in sample if value]
        kinds = {kind_of(value) for value in set(values)} if _are_labels(values) else set()
        words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
        by_name = [role for role in open_roles if any(re.fullmatch(SUGGESTIVE_WORDS[role], word) for word in words)]
        is_key = bool(words) and words[-1] == "id"
        by_values = {
            "event": len(kinds - {Kind.OTHER}) > 1,
            "timestamp": bool(values) and not is_key and all(map(_DATE.match, values)),
            "rating": len(set(values)) > 2 and not is_key and all(map(_STARS.match, values)),
        }
        roles = [*(reversed(by_name) if not is_key else ()), *(role for role in open_roles if by_values.get(role))]
        if any(kind.takes_back for kind in kinds):
            # Even beside a column of event types, an order's status can undo it.
            roles.insert(0, "event")
        if roles:
            found[name] = roles[0]
    return found


def _are_labels(values: Sequence[str]) -> bool:
    distinct = set(values)
    return len(distinct) <= min(_MOST_TYPES, max(len(values) // 2, 3)) and all(len(value) < 40 for value in distinct)
