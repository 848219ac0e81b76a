"""The histories table, which both plans build, count and score. One row per user:

user
items      what the user is interested in; all of it is scored
counted    how many of the first `items` are counted
weights    x for each of `items`; empty when all are 1
times      the last time of each of `items`; empty when the log has none
days       on how many distinct days, in UTC, the user met each of `items`; empty with `times`
seen       other items that the user has touched, barred unless repeats are allowed
excluded   items that are always barred
recent     those of `items` that were touched recently
segment    the user's latest
"""

import pyarrow as pa

from recsys_spark.histories.feedback import Outcome

# The lists that have an entry for each of `items`, or none at all.
BESIDE_ITEMS = ("weights", "times", "days")
REMOVED = {
    Outcome.LOW_RATING: "rated low",
    Outcome.TAKEN_BACK: "taken back",
    Outcome.TOO_OLD: "before the window",
    Outcome.RARE_ITEM: "of rare items",
}
# What a grouping adds up on its way. The last two count the ids that hold ".0".
TOTALS = ("users", "interactions", "capped", *(outcome.name for outcome in REMOVED), "decimal_user", "decimal_item")


def histories_schema(user_type: pa.DataType, item_type: pa.DataType) -> pa.Schema:
    items = pa.list_(item_type)
    beside = {
        "weights": pa.list_(pa.float32()),
        "times": pa.list_(pa.timestamp("us", "UTC")),
        "days": pa.list_(pa.int32()),
    }
    others = {"seen": items, "excluded": items, "recent": items, "segment": pa.string()}
    return pa.schema({"user": user_type, "items": items, "counted": pa.int32(), **beside, **others})
