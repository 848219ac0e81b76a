"""Reading Delta with delta-rs, which shares no code with Spark."""

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder


def delta_rows(path, owner="user"):
    query = (
        QueryBuilder().register("lists", DeltaTable(path)).execute(f'SELECT * FROM lists ORDER BY "{owner}", "rank"')
    )
    return pa.table(query.read_all()).to_pylist()


def last_run_id(path):
    return next(iter(DeltaTable(path).history(1)))["userMetadata"]
