"""The largest input that is read. Each limit is far above real exports, and keeps a bad file from using all memory."""

from recsys_spark.errors import InputError
from recsys_spark.inputs.ids import LONGEST_ID

LONGEST_ROW = 16 << 20  # Bytes of a line, or of a JSON object.
LONGEST_CELL = 4 << 20
MOST_COLUMNS = 10_000
DEEPEST_NESTING = 64
MOST_EVENT_TYPES = 10_000


def past_limit(where: str, what: str) -> InputError:
    return InputError(f"{where}: {what}, which is the limit. Mend the file, or move it out of the input.")


def value_too_long(where: str) -> InputError:
    return past_limit(where, f"an id, or another value that is used, is longer than {LONGEST_ID:,} bytes")


def row_too_long(where: str) -> InputError:
    return past_limit(where, f"a line or record is longer than {LONGEST_ROW >> 20} MiB")


def too_many_columns(where: str) -> InputError:
    return past_limit(where, f"there are more than {MOST_COLUMNS:,} columns")


def nested_too_deep(where: str) -> InputError:
    return past_limit(where, f"values are nested more than {DEEPEST_NESTING} deep")
