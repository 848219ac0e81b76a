"""Options that several commands share, and what they stand for."""

from __future__ import annotations

import argparse
import logging
from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, Any

from recsys_spark.cli.console import Console
from recsys_spark.errors import InputError
from recsys_spark.spark.session import request_properties
from recsys_spark.times import as_instant

if TYPE_CHECKING:
    from recsys_spark.settings.sections import Given, Settings
    from recsys_spark.warehouse.store import Warehouse

Command = Callable[[argparse.Namespace, Console], None]


class _Once(argparse.Action):
    """argparse would keep the last of two values, and drop the other in silence."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, option: str | None = None) -> None:
        given = vars(namespace).setdefault("given_options", {})
        if given.setdefault(self.dest, value) != value:
            advice = " To read several, use a glob, such as 'logs/{a,b}.csv'." if option == "--input" else ""
            parser.error(f"{option} takes one value, and was given two.{advice}")
        setattr(namespace, self.dest, value)


def add_command(commands: Any, name: str, command: Command, warehouse: bool = True) -> argparse.ArgumentParser:
    """The command's docstring is its help."""
    parser = commands.add_parser(name, help=command.__doc__, description=command.__doc__, allow_abbrev=False)
    parser.set_defaults(command=command)
    parser.register("action", None, _Once)
    if warehouse:
        parser.add_argument("--warehouse", required=True, metavar="DIR", help="a local folder, or a URI such as s3a://")
    parser.add_argument(
        "--config",
        action="append",
        default=[],
        metavar="FILE",
        help="a TOML file of settings; of several, the later wins",
    )
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="one setting; may be repeated")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument("--verbose", action="store_true", help="show Spark's log, and stack traces")
    return parser


def add_run_choice(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    parser.add_argument("--run-id", metavar="ID", help="default: the published run")
    return parser


def given_settings(args: argparse.Namespace, console: Console) -> Given:
    """The settings on the command line. Spark's are put aside for when it starts."""
    from recsys_spark.settings.loading import read_given
    from recsys_spark.settings.sections import resolve

    given = read_given(args.config, args.set)
    properties = resolve({key: value for key, value in given.items() if key.startswith("spark.")}).spark
    console.keep_secret(properties)
    request_properties(properties)
    return given


def request_delta_if_read(settings: Settings, path: str | None = None) -> None:
    from recsys_spark.inputs.settings import TextFormat
    from recsys_spark.inputs.sources import is_delta
    from recsys_spark.spark.session import request_delta

    rules = settings.rules
    lists = [
        (listed, TextFormat())
        for listed in (
            rules.allow,
            rules.block,
            rules.exclusions,
            settings.recommend.users,
            *settings.input.tables.values(),
        )
    ]
    if any(
        where and is_delta(where, how)
        for where, how in [(path, settings.input), (settings.items.path, settings.items), *lists]
    ):
        request_delta()


def open_warehouse(args: argparse.Namespace, console: Console, publishes: bool = False) -> Warehouse:
    """For a command that acts on no setting but Spark's. It may be given those of a run, and no others."""
    from recsys_spark.settings.conflicts import differing
    from recsys_spark.settings.loading import read_given
    from recsys_spark.settings.sections import resolve
    from recsys_spark.spark.session import request_delta

    given = given_settings(args, console)
    wanted = resolve(given)
    # Reading a remote warehouse starts Spark, after which its record is too late to ask for Delta's jars.
    if publishes and (wanted.publish.delta or wanted.publish.delta_similar):
        request_delta()
    warehouse, run_id = warehouse_at(args.warehouse), getattr(args, "run_id", None)
    if all(key.startswith("spark.") for key in given):
        return warehouse
    state = warehouse.state()
    is_of_one_run = hasattr(args, "run_id") and not publishes
    runs = [run for run in state.runs if run.id == (run_id or state.published) or not is_of_one_run]
    idle = min((differing(given, wanted, run.settings) for run in runs), key=len, default=[])
    name = args.command.__name__
    for key in read_given([], args.set):
        if not key.startswith("spark.") and (not runs or f"{key}.".startswith(tuple(f"{one}." for one in idle))):
            raise InputError(f"{key} has no effect on `{name}`, which uses a run as it was made. Give it to `run`.")
    if idle:
        logging.getLogger(__name__).warning(
            "`%s` uses a run as it was made, and not with the file's %s.", name, ", ".join(idle)
        )
    return warehouse


def warehouse_at(path: str) -> Warehouse:
    from pathlib import Path

    from recsys_spark.warehouse.store import Warehouse

    if not path.strip() or Path(path).is_file():
        raise InputError(f"--warehouse must name a folder, and {path!r} does not.")
    return Warehouse(path)


def moment(text: str) -> datetime:
    """For argparse. A time with no zone is UTC."""
    try:
        return as_instant(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def positive(text: str) -> int:
    if not text.isdigit() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)
