"""The commands that change a warehouse outside a run."""

import argparse
from functools import partial
from typing import Any

from recsys_spark.cli.console import Console
from recsys_spark.cli.inspecting import summarise
from recsys_spark.cli.options import add_command, open_warehouse
from recsys_spark.errors import InputError
from recsys_spark.spark.session import current_session

_IDS_SHOWN = 50


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "rollback", rollback)
    parser.add_argument("--run-id", metavar="ID", help="default: the run published before the current one")
    parser = add_command(commands, "withdraw", withdraw)
    parser.add_argument("file", help="the path that was ingested")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--earlier", action="store_true", help="also the rows kept from the file's earlier versions")
    choice.add_argument("--undo", action="store_true", help="bring back what was withdrawn")
    parser = add_command(commands, "forget", forget)
    parser.add_argument("--user", action="append", default=[], help="a user id; may be repeated")
    parser.add_argument("--users", action="append", default=[], metavar="FILE", help="a file or table:NAME of user ids")


def rollback(args: argparse.Namespace, console: Console) -> None:
    """Publish an earlier run again."""
    from recsys_spark.nightly import publishing

    warehouse = open_warehouse(args, console, publishes=True)
    summarise(warehouse, publishing.rollback(warehouse, args.run_id), console)


def withdraw(args: argparse.Namespace, console: Console) -> None:
    """Remove the rows of one bad input file from later runs, or bring them back."""
    warehouse = open_warehouse(args, console)
    from recsys_spark.warehouse import withdrawal

    if args.undo:
        restored = withdrawal.restore(current_session(), warehouse, args.file)
        text = f"Brought back {restored:,} rows." if restored else "The next run reads the file again."
        console.result({"rows": restored}, f"{text} The published lists change with the next run.")
        return
    rows = withdrawal.withdraw(current_session(), warehouse, args.file, args.earlier)
    text = "The next run leaves the file out of input.select." if rows is None else f"Removed {rows:,} rows."
    undo = "To undo this, repeat it with --undo."
    console.result({"rows": rows, "undo": undo}, f"{text} The published lists change with the next run. {undo}")


def forget(args: argparse.Namespace, console: Console) -> None:
    """Erase users from everything stored, for good."""
    warehouse = open_warehouse(args, console, publishes=True)
    state = warehouse.state()
    if not state.ledger:
        raise InputError(f"There is no warehouse at {warehouse.root}.")
    if not (args.user or args.users) or not all(user.strip() for user in args.user):
        raise InputError("Name the users with --user or --users.")
    from recsys_spark.inputs.settings import TextFormat
    from recsys_spark.inputs.side_tables import read_side_table
    from recsys_spark.warehouse.forget import forget as erase
    from recsys_spark.warehouse.migration import migrate
    from recsys_spark.warehouse.sinks.registry import prepared_sinks

    sinks = prepared_sinks(state)
    spark, users = current_session(), list(args.user)
    for path in args.users:
        with warehouse.new_folder("temp") as folder:
            listed = read_side_table(
                spark, partial(warehouse.at, folder), path, TextFormat(), {"user": None}, "--users"
            )
            users += map(str, listed.select("user").toArrow()["user"].to_pylist())
    migrate(spark, warehouse)
    done = erase(spark, warehouse, users)
    for sink in sinks:
        sink.mirror(warehouse)
        sink.purge(warehouse)
    lines = [f"Erased {done.rows:,} rows, and all else, of {len(done.erased):,} users."]
    for what, ids in (
        ("Erased before", done.erased_before),
        ("Not found, and barred from later input", done.not_found),
    ):
        more = f" and {len(ids) - _IDS_SHOWN:,} more, which --json lists" if len(ids) > _IDS_SHOWN else ""
        lines += [f"{what}: {', '.join(ids[:_IDS_SHOWN])}{more}."] if ids else []
    figures = {
        "users": len(done.erased),
        "rows": done.rows,
        "erased_before": done.erased_before,
        "not_found": done.not_found,
    }
    console.result(figures, "\n".join(lines))
