"""Why rows are set aside, and when that stops a run."""

from collections.abc import Mapping

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.errors import InputError, setting_line
from recsys_spark.inputs.ids import LONGEST_ID
from recsys_spark.inputs.settings import InputSettings

FILTERED_OUT = "filtered out"
NO_USER = "no user"
PLACEHOLDER = {"user": "placeholder user", "item": "placeholder item"}
EMPTY_LIST = "empty list"
FORGOTTEN = "forgotten user"
BROKEN_ROW = "broken row"
UNDECODABLE = "undecodable bytes"
TOO_LONG = "value too long"
OTHER_TYPE = {"user": "user id of another type", "item": "item id of another type"}
BAD_ID = {"user": "bad user id", "item": "bad item id"}
NO_ITEM = "no item"
NO_TIMESTAMP = "no timestamp"
BAD_VALUE = {role: f"bad {role}" for role in ("timestamp", "rating", "quantity", "refunded")}

_NUMBER = 'Write numbers as 1234.5, with no units or thousands marks, or set input.{} = "" to ignore the column.'
_ID = 'The id is not an exact 64-bit integer. Set input.{}_type = "text" to take ids as they are.'
# One such row stops the run.
_FATAL = {
    UNDECODABLE: "Different ids could merge. Save the file as UTF-8, or give its encoding with input.encoding.",
    TOO_LONG: f"The limit for an id, or any other value that is used, is {LONGEST_ID:,} bytes.",
    **{
        reason: f"The {role} ids of this warehouse are integers, and are published as such. Mend the file, or change "
        f'their type: to "integer" for any 64-bit number, or else:{setting_line(f"input.{role}_type", "text")}'
        for role, reason in OTHER_TYPE.items()
    },
}
_REMEDIES = {
    BROKEN_ROW: "In CSV, quote each cell that holds the separator, and check input.separator and input.quoting. "
    "In JSON, each row must be a whole object.",
    BAD_ID["user"]: _ID.format("user") + " Ids such as guest belong in input.placeholder_users.",
    NO_ITEM: "Check input.item, which can name several columns, or leave such rows out with input.filter.",
    BAD_ID["item"]: _ID.format("item"),
    NO_TIMESTAMP: 'Leave such rows out with input.filter, or set input.timestamp = "" to ignore times.',
    BAD_VALUE["timestamp"]: "A time needs a whole date, from 1901 to 2199. Set input.timestamp_format to day-first, "
    'month-first, a unit such as seconds, or a pattern such as dd/MM/yy HH:mm; or set input.timestamp = "".',
    **{BAD_VALUE[role]: _NUMBER.format(role) for role in ("rating", "quantity", "refunded")},
    **_FATAL,
}
MALFORMED_REASONS = tuple(_REMEDIES)
# However small beside the others, a file that is mostly malformed has been misread or was written wrongly.
_WORST_FILE_SHARE = 0.5


def check_malformed(
    rows: DataFrame,
    rejected: Mapping[str, int],
    by_source: Mapping[int, tuple[int, int]],
    paths: Mapping[int, str],
    settings: InputSettings,
) -> None:
    """Stop if too many of `rows`, or most of one file's, are malformed. `rows` is computed only for the message.

    `rejected` has the rows by reason, and `by_source` each source's rows and malformed rows.
    """
    if fatal := next((reason for reason in _FATAL if rejected.get(reason)), None):
        raise InputError(f"Some rows cannot be read.\n{_describe(rows.where(F.col('rejected') == fatal), paths)}")
    limit, malformed = settings.max_malformed_share, F.col("rejected").isin(*MALFORMED_REASONS)
    total, bad = (sum(counts[n] for counts in by_source.values()) for n in (0, 1))
    raise_limit = f"To skip such rows instead, raise input.max_malformed_share from {limit:g}."
    if bad > limit * total:
        faults = _describe(rows.where(malformed), paths)
        raise InputError(f"{bad:,} of {total:,} rows ({bad / total:.1%}) are malformed.\n{faults}\n{raise_limit}")
    for source, (total, bad) in sorted(by_source.items()):
        if bad > max(limit, _WORST_FILE_SHARE) * total:
            faults = _describe(rows.where(malformed & (F.col("source") == source)), paths)
            raise InputError(
                f"{bad:,} of the {total:,} rows of {paths[source]} are malformed.\n{faults}\n{raise_limit}"
            )


def _describe(rows: DataFrame, paths: Mapping[int, str]) -> str:
    """The commonest faults by file, each with examples, and what to do about them."""
    summary = rows.groupBy("source", "rejected").agg(F.count("*").alias("rows"), F.min("detail"), F.max("detail"))
    commonest = summary.orderBy(F.desc("rows"), "source", "rejected").take(5)
    lines = []
    for source, reason, count, *details in commonest:
        examples = ", ".join(
            detail if reason == BROKEN_ROW else repr(detail) for detail in dict.fromkeys(details) if detail
        )
        lines.append(f"  {paths[source]}: {count:,} with {reason}" + (f" ({examples})" if examples else ""))
    return "\n".join([*lines, *dict.fromkeys(_REMEDIES[row["rejected"]] for row in commonest)])
