"""Why rows are set aside, and when that stops a run."""

from collections.abc import Mapping, Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark.errors import InputError
from recsys_spark.inputs.settings import InputSettings
from recsys_spark.inputs.sources import Source

FILTERED_OUT = "filtered out"
NO_USER = "no user"
PLACEHOLDER_USER = "placeholder user"
BROKEN_ROW = "broken row"
UNDECODABLE = "undecodable bytes"
BAD_USER = "bad user id"
NO_ITEM = "no item"
BAD_ITEM = "bad item id"
NO_TIMESTAMP = "no timestamp"
BAD_TIMESTAMP = "bad timestamp"
BAD_RATING = "bad rating"
BAD_QUANTITY = "bad quantity"

_NUMBER = 'Write numbers as 1234.5, with no units or thousands marks, or set input.{} = "" to ignore the column.'
_ID = 'The id is not an exact 64-bit integer. Set input.{}_type = "text" to take ids as they are.'
_REMEDIES = {
    BROKEN_ROW: "In CSV, quote each cell that holds the separator, and check input.separator. "
    "In JSON Lines, write one whole object on each line.",
    UNDECODABLE: "Save the file as UTF-8, or give its encoding with input.encoding.",
    BAD_USER: _ID.format("user") + " Ids such as guest belong in input.placeholder_users.",
    NO_ITEM: "Check input.item, or leave such rows out with input.filter.",
    BAD_ITEM: _ID.format("item"),
    NO_TIMESTAMP: 'Leave such rows out with input.filter, or set input.timestamp = "" to ignore times.',
    BAD_TIMESTAMP: "A time needs a whole date, from 1901 to 2199. Set input.timestamp_format to day-first, "
    'month-first, a unit such as seconds, or a pattern such as dd/MM/yy HH:mm; or set input.timestamp = "".',
    BAD_RATING: _NUMBER.format("rating"),
    BAD_QUANTITY: _NUMBER.format("quantity"),
}
MALFORMED_REASONS = tuple(_REMEDIES)
REASONS = (FILTERED_OUT, NO_USER, PLACEHOLDER_USER, *MALFORMED_REASONS)
# However small beside the others, a file that is mostly malformed has been misread or was written wrongly.
_WORST_FILE_SHARE = 0.5


def check_malformed(
    stored: DataFrame, counts: Mapping[str, int], rows_read: int, sources: Sequence[Source], settings: InputSettings
) -> None:
    """Stop if too many of the stored rows, or most of one file's, are malformed. `counts` has the rows by reason."""
    malformed = sum(counts.get(reason, 0) for reason in MALFORMED_REASONS)
    if not malformed:
        return
    limit = settings.max_malformed_share
    is_malformed = F.col("rejected").isin(*MALFORMED_REASONS)
    raise_limit = f"To skip such rows instead, raise input.max_malformed_share from {limit:g}."
    if counts.get(UNDECODABLE):
        faults = _describe(stored.where(F.col("rejected") == UNDECODABLE), sources)
        raise InputError(f"Some ids are not {settings.encoding} text, so different ones could merge.\n{faults}")
    if malformed > limit * rows_read:
        faults = _describe(stored.where(is_malformed), sources)
        share = f"{malformed:,} of {rows_read:,} rows ({malformed / rows_read:.1%})"
        raise InputError(f"{share} are malformed.\n{faults}\n{raise_limit}")
    if len(sources) > 1:
        by_file = stored.groupBy("source").agg(F.count_if(is_malformed).alias("bad"), F.count("*").alias("rows"))
        worst = by_file.where(F.col("bad") > max(limit, _WORST_FILE_SHARE) * F.col("rows")).orderBy("source").first()
        if worst:
            faults = _describe(stored.where(is_malformed & (F.col("source") == worst["source"])), sources)
            share = f"{worst['bad']:,} of the {worst['rows']:,} rows"
            raise InputError(f"{share} of {sources[worst['source']].path} are malformed.\n{faults}\n{raise_limit}")


def _describe(rows: DataFrame, sources: Sequence[Source]) -> str:
    """The commonest faults by file, each with examples, and what to do about them."""
    summary = rows.groupBy("source", "rejected").agg(F.count("*").alias("rows"), F.min("detail"), F.max("detail"))
    commonest = summary.orderBy(F.desc("rows"), "source", "rejected").take(5)
    lines = []
    for source, reason, count, *details in commonest:
        examples = ", ".join(
            detail if reason == BROKEN_ROW else repr(detail) for detail in dict.fromkeys(details) if detail
        )
        lines.append(f"  {sources[source].path}: {count:,} with {reason}" + (f" ({examples})" if examples else ""))
    return "\n".join([*lines, *dict.fromkeys(_REMEDIES[row["rejected"]] for row in commonest)])
