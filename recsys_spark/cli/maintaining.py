"""The commands that change a warehouse outside a run."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

from recsys_spark.cli.console import Console
from recsys_spark.cli.inspecting import summarise
from recsys_spark.cli.options import add_command, given_settings, open_warehouse, warehouse_at
from recsys_spark.errors import InputError
from recsys_spark.session import current_session, request_delta

if TYPE_CHECKING:
    from recsys_spark.warehouse.store import Warehouse


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "rollback", rollback)
    parser.add_argument("--run-id", metavar="ID", help="default: the run published before the current one")
    add_command(commands, "withdraw", withdraw).add_argument("file", help="the path that was ingested")
    parser = add_command(commands, "forget", forget)
    parser.add_argument("--user", action="append", default=[], help="a user id; may be repeated")
    parser.add_argument("--users", metavar="FILE", help="a file or table:NAME of user ids")


def rollback(args: argparse.Namespace, console: Console) -> None:
    """Publish an earlier run again."""
    from recsys_spark.nightly import publishing

    warehouse = _open_for_publishing(args, console)
    summarise(warehouse, publishing.rollback(warehouse, args.run_id), console)


def withdraw(args: argparse.Namespace, console: Console) -> None:
    """Remove the rows of one bad input file from later runs."""
    warehouse = open_warehouse(args, console)
    from recsys_spark.warehouse import ingest

    rows = ingest.withdraw(current_session(), warehouse, args.file)
    console.result({"rows": rows}, f"Removed {rows:,} rows. The published lists change with the next run.")


def forget(args: argparse.Namespace, console: Console) -> None:
    """Erase users from everything stored, for good."""
    warehouse = _open_for_publishing(args, console)
    state = warehouse.state()
    if not state.ledger:
        raise InputError(f"There is no warehouse at {warehouse.root}.")
    if not (args.user or args.users):
        raise InputError("Name the users with --user or --users.")
    from recsys_spark.inputs.settings import TextFormat
    from recsys_spark.inputs.side_tables import read_side_table
    from recsys_spark.warehouse import delta
    from recsys_spark.warehouse.forget import forget as erase

    if state.delta or state.former_delta:
        request_delta()
        delta.require_delta(current_session())
    spark, users = current_session(), [user.strip() for user in args.user]
    if args.users:
        users += [
            str(row["user"])
            for row in read_side_table(spark, args.users, TextFormat(), {"user": None}, "--users").collect()
        ]
    rows = erase(spark, warehouse, users) if users else 0
    delta.mirror(spark, warehouse)
    delta.purge(spark, warehouse.state())
    console.result(
        {"users": len(set(users)), "rows": rows}, f"Erased {rows:,} rows, and all else, of {len(set(users)):,} users."
    )


def _open_for_publishing(args: argparse.Namespace, console: Console) -> Warehouse:
    """Reading a remote warehouse starts Spark, after which its record is too late to ask for Delta's jars."""
    from recsys_spark.settings import resolve

    publish = resolve(given_settings(args, console)).publish
    if publish.delta or publish.delta_similar:
        request_delta()
    return warehouse_at(args.warehouse)
