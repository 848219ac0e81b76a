"""Ids that would be read without complaint, and would merge or lose customers. Each stops with the setting to paste."""

import re
from collections import defaultdict
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import AtomicType, DataType, StringType

from recsys_spark.errors import InputError, setting_line, toml_value
from recsys_spark.inputs.columns import IDS, Chosen, bare
from recsys_spark.inputs.ids import LONGEST_ID, canonical
from recsys_spark.inputs.limits import value_too_long
from recsys_spark.inputs.parsing.values import as_text
from recsys_spark.inputs.settings import InputSettings
from recsys_spark.inputs.table import Table, reading
from recsys_spark.inputs.usual_names import CERTAIN_PLACEHOLDERS, PLACEHOLDERS, USUAL, WEAK_USERS, ZERO_IS_A_GUEST

_ROUNDED = r"^[0-9]([.,][0-9]{1,16})?[eE]\+[1-9][0-9]$"
# A spreadsheet keeps 15 digits of a number, and writes zeros for the rest.
_PADDED_WITH_ZEROS = re.compile(r"\d{15}0{2,}")
_LISTED = re.compile(r"""[\s,;|\[\]'"]+""")
_SPELT_PLACEHOLDERS = sorted(
    {spell(text) for text in PLACEHOLDERS for spell in (str.lower, str.upper, str.title)} | {"NaN"}
)
_SUSPECTS = [*_SPELT_PLACEHOLDERS, "0", "0.0", "-1", "-1.0"]
_SHORT_ID = 24
_ENOUGH_IDS = 5
_MANY_ROWS = 20


def check_first_ids(table: Table, chosen: Chosen, settings: InputSettings) -> None:
    """What the first rows can show. An id type that is declared means that the ids are to be taken as they are."""
    if table.sources[0].format == "parquet":
        for position in (position for positions in chosen.values() for position in positions):
            if any(len(value) > LONGEST_ID for value in table.peek(position) or [] if value):
                raise value_too_long(table.path)
    roles = {
        position: role
        for role in IDS
        for position in chosen[role]
        if getattr(settings, f"{role}_type") != "text" and isinstance(table.fields[position].kind, StringType)
    }
    for position, sample in table.samples(list(roles)).items():
        role, name, values = roles[position], table.names[position], {value for value in sample if value}
        long_numbers = [value for value in values if value.isdigit() and len(value) > 16]
        if len(long_numbers) >= _ENOUGH_IDS and all(map(_PADDED_WITH_ZEROS.fullmatch, long_numbers)):
            raise _lost_digits(table.path, role, min(long_numbers))
        if role == "item" and _are_lists(values):
            query = f"SELECT *, explode(split(`{name}`, '[ ,;|]+')) AS one_item FROM input"
            raise InputError(
                f"{table.path}: the column {name!r} holds several items in a cell, such as "
                f"{max(values, key=len)[:60]!r}. "
                'If each cell is one id, set input.item_type = "text". To read one event for each item:'
                f"{setting_line('input.select', query)}{setting_line('input.item', 'one_item')}"
            )


def suspect_id(ids: Column, kind: DataType) -> Column:
    """The id, as text, if it could be a placeholder or a rounded number. It is cheap enough to try on every row."""
    if not isinstance(kind, StringType):
        return F.when(ids.isin(0, -1), ids.cast("string"))
    is_rounded = ids.contains("+") & ids.rlike(_ROUNDED)
    return F.when(ids.isin(_SUSPECTS) | is_rounded, ids)


def suspects_among(ids: pa.Array) -> pa.Array:
    """As `suspect_id`, for an array: only the suspects."""
    if not pa.types.is_string(ids.type):
        return ids.filter(pc.is_in(ids, pa.array([0, -1], ids.type))).cast(pa.string())
    # All of them are short, but for the UUID of zeros.
    lengths = pc.binary_length(ids)
    short = ids.filter(pc.or_(pc.less(lengths, _SHORT_ID), pc.ends_with(ids, "00000000")))
    is_suspect = pc.is_in(short, pa.array(_SUSPECTS))
    if len(short) and b"+" in short.buffers()[2].to_pybytes():  # The pattern is slow to try.
        is_suspect = pc.or_(is_suspect, pc.match_substring_regex(short, _ROUNDED))
    return short.filter(is_suspect)


def check_suspects(
    kept: DataFrame, suspects: Mapping[str, int], role: str, rows: int, name: str, where: str, settings: InputSettings
) -> None:
    """`suspects` has the rows of each id that `suspect_id` picked from the `rows` of `kept`. `name` is their column."""
    real = {canonical(text.lower(), are_integers=False) for text in settings.real_ids}
    counts = {text: count for text, count in suspects.items() if canonical(text.lower(), False) not in real}
    if rounded := [text for text in counts if re.match(_ROUNDED, text)]:
        if getattr(settings, f"{role}_type") == "auto":
            raise _lost_digits(where, role, max(rounded, key=counts.__getitem__))
        counts = {text: count for text, count in counts.items() if text not in rounded}
    is_guest_column = bool(re.fullmatch(ZERO_IS_A_GUEST, bare(name)))
    for zero in ("0", "0.0"):
        if role == "item" or (counts.get(zero, 0) < max(rows / 200, 2 * _ENOUGH_IDS) and not is_guest_column):
            counts.pop(zero, None)
    if not counts:
        return

    ids = kept.groupBy(F.col(role).cast("string").alias("id")).count().where(~F.col("id").isin(list(suspects)))
    shaped, negative = F.col("id").rlike("[0-9@]"), F.col("id").startswith("-")
    others, most, coded, below_zero = ids.agg(
        F.count("*"), F.max("count"), F.count_if(shaped), F.count_if(negative)
    ).collect()[0]

    def stands_for_nobody(text: str, count: int) -> bool:
        form = canonical(text, are_integers=False)
        if form == "0":
            return is_guest_column or (others >= _ENOUGH_IDS and count >= 4 * most)
        if form == "-1":
            return others >= _ENOUGH_IDS and not below_zero
        is_heaviest = count >= max(_MANY_ROWS, 2 * (most or 0))
        return text in CERTAIN_PLACEHOLDERS or is_heaviest or (others >= _ENOUGH_IDS and coded >= 0.9 * others)

    if nobodies := [text for text, count in sorted(counts.items()) if stands_for_nobody(text, count)]:
        setting = f"placeholder_{role}s"
        raise InputError(
            f"{where}: {sum(counts[text] for text in nobodies):,} of {rows:,} rows have the {role} "
            f"{' or '.join(nobodies)}, which looks like no {role} at all; the heaviest of the {others:,} others has "
            f"{most or 0:,}. If it is a real id, set input.real_ids = {toml_value([*settings.real_ids, *nobodies])}. "
            f"To skip its rows:{setting_line(f'input.{setting}', [*getattr(settings, setting), *nobodies])}"
        )


def check_fuller_user_column(table: Table, chosen: Chosen) -> None:
    """For a user column that we chose and that has many gaps: stop if another could name the users of most of them."""
    user, patterns = chosen["user"][0], (*USUAL["user"], WEAK_USERS)
    rivals = [
        position
        for pattern in patterns
        for position, field in enumerate(table.fields)
        if position != user and not field.lists and isinstance(field.kind, AtomicType)
        if re.fullmatch(pattern, bare(table.header.leaf(position)))
    ]
    if not rivals:
        return
    filled = (F.count(as_text(table.column(n), table.fields[n].kind)) for n in (user, *rivals))
    with reading(table.path):
        rows, own, *theirs = table.frame.agg(F.count("*"), *filled).collect()[0]
    for rival, count in zip(rivals, theirs, strict=True):
        if 2 * own < rows and 2 * (count - own) >= rows - own:
            name, fuller = table.names[user], table.names[rival]
            raise InputError(
                f"{table.path}: the user column {name!r} is filled in {own:,} of {rows:,} rows ({own / rows:.0%}), and "
                f"{fuller!r} in {count:,} ({count / rows:.0%}). To keep only the users with a {name}, set input.user = "
                f"{toml_value(name)}. To use the fuller column:{setting_line('input.user', fuller)}"
            )


def _are_lists(values: set[str]) -> bool:
    """Whether most values are runs of codes, some of which turn up in different places. A title or a size is not."""
    runs = [codes for value in values if len(codes := _LISTED.split(value.strip("[]'\" "))) > 1]
    runs = [codes for codes in runs if all(re.search(r"\d", code) for code in codes)]
    places = defaultdict(set)
    for codes in runs:
        for place, code in enumerate(codes):
            places[code].add(place)
    is_long = any(len(codes) > 2 for codes in runs)
    return 2 * len(runs) >= len(values) and is_long and any(len(own) > 1 for own in places.values())


def _lost_digits(where: str, role: str, example: str) -> InputError:
    return InputError(
        f"{where}: {role} ids such as {example} have lost digits to a spreadsheet, so different {role}s have become "
        f"one. Export the file again, with that column as text. To take the ids as they are:"
        + setting_line(f"input.{role}_type", "text")
    )
