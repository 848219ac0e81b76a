"""Rows that hold several events: a list inside a row, or an order whose own columns are only on its first line."""

import re
from dataclasses import replace

from pyspark.sql import Window
from pyspark.sql import functions as F

from recsys_spark.errors import InputError
from recsys_spark.inputs.columns import Chosen, bare, listed
from recsys_spark.inputs.table import SOURCE, Table, cell
from recsys_spark.inputs.usual_names import ORDER_KEYS

_OF_THE_ORDER = ("user", "timestamp", "basket", "segment")


def unnest_chosen(table: Table, chosen: Chosen) -> Table:
    """A row for each element of the list that the chosen paths lead through."""
    fields = [table.fields[position] for positions in chosen.values() for position in positions]
    deepest = max(fields, key=lambda field: len(field.lists))
    for field in fields:
        if field.lists != deepest.lists[: len(field.lists)]:
            raise InputError(
                f"{table.path}: {deepest.name!r} and {field.name!r} lie in different lists, so nothing says which "
                "values go together. Bring them into one row with input.select."
            )
    for position in deepest.lists:
        table = table.unnest(position)
    return table


def fill_order_lines(table: Table, chosen: Chosen, condition: str | None) -> Table:
    """Give every line of an order the customer, time and filtered columns that only its first line has."""
    ids = {*chosen["user"], *chosen["item"]}
    keys = [n for n, name in enumerate(table.names) if n not in ids and re.fullmatch(ORDER_KEYS, bare(name))]
    if not keys or table.sources[0].format != "csv" or not (orders := table.peek(keys[0])):
        return table
    if not all(re.fullmatch(r"\S*\d\S*", order) for order in orders if order):
        return table
    later_lines = [row for row in range(1, len(orders)) if orders[row] and orders[row] == orders[row - 1]]
    on_first_line = [
        position
        for position in range(len(table.names))
        if len(values := table.peek(position) or []) == len(orders)
        and any(values[row - 1] for row in later_lines)
        and not any(values[row] for row in later_lines)
    ]
    if len(on_first_line) < 2 and len(later_lines) < 3:
        return table
    of_the_line = {
        position for role, positions in chosen.items() if role not in _OF_THE_ORDER for position in positions
    }
    used = {position for positions in chosen.values() for position in positions}
    used |= {n for n, name in enumerate(table.names) if name and name.lower() in (condition or "").lower()}
    filled = [position for position in on_first_line if position in used - of_the_line]
    if not filled:
        return table
    key, order = F.col(cell(keys[0])), Window.partitionBy(SOURCE, cell(keys[0]))
    cells = {cell(n): F.coalesce(cell(n), F.when(key.isNotNull(), F.max(cell(n)).over(order))) for n in filled}
    note = (
        f"taken for every line of an order, by {table.names[keys[0]]!r}, from its first line: "
        f"{listed([table.names[position] for position in filled])}"
    )
    return replace(table, frame=table.frame.withColumns(cells), notes=(*table.notes, note), tidy_csv=None)
