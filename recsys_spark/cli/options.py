"""Options that several commands share, and what they stand for."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any

from recsys_spark.cli.console import Console
from recsys_spark.errors import InputError
from recsys_spark.session import request_properties

if TYPE_CHECKING:
    from recsys_spark.settings import Given, Settings
    from recsys_spark.warehouse.store import Warehouse

Command = Callable[[argparse.Namespace, Console], None]


def add_command(commands: Any, name: str, command: Command, warehouse: bool = True) -> argparse.ArgumentParser:
    """The command's docstring is its help."""
    parser = commands.add_parser(name, help=command.__doc__, description=command.__doc__, allow_abbrev=False)
    parser.set_defaults(command=command)
    if warehouse:
        parser.add_argument("--warehouse", required=True, metavar="DIR", help="a local folder, or a URI such as s3a://")
    parser.add_argument("--config", metavar="FILE", help="a TOML file of settings")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="one setting; may be repeated")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument("--verbose", action="store_true", help="show Spark's log, and stack traces")
    return parser


def add_run_choice(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    parser.add_argument("--run-id", metavar="ID", help="default: the published run")
    return parser


def given_settings(args: argparse.Namespace, console: Console) -> Given:
    """The settings on the command line. Spark's are put aside for when it starts."""
    from recsys_spark.settings import read_given, resolve

    given = read_given(args.config, args.set)
    properties = resolve({key: value for key, value in given.items() if key.startswith("spark.")}).spark
    console.keep_secret(properties)
    request_properties(properties)
    return given


def request_delta_if_read(settings: Settings, path: str | None = None) -> None:
    from recsys_spark.inputs.settings import TextFormat
    from recsys_spark.inputs.sources import is_delta
    from recsys_spark.session import request_delta

    rules = settings.rules
    lists = [
        (listed, TextFormat()) for listed in (rules.allow, rules.block, rules.exclusions, settings.recommend.users)
    ]
    if any(
        where and is_delta(where, how)
        for where, how in [(path, settings.input), (settings.items.path, settings.items), *lists]
    ):
        request_delta()


def open_warehouse(args: argparse.Namespace, console: Console) -> Warehouse:
    from recsys_spark.settings import resolve

    resolve(given_settings(args, console))
    return warehouse_at(args.warehouse)


def warehouse_at(path: str) -> Warehouse:
    from pathlib import Path

    from recsys_spark.warehouse.store import Warehouse

    if not path.strip() or Path(path).is_file():
        raise InputError(f"--warehouse must name a folder, and {path!r} does not.")
    return Warehouse(path)


def moment(text: str) -> datetime:
    """For argparse. A time with no zone is UTC."""
    try:
        parsed = datetime.fromisoformat(re.sub(r"[zZ]$", "+00:00", text.strip()))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a date such as 2026-03-01 or 2026-03-01T02:00:00Z") from None
    return parsed.astimezone(timezone.utc) if parsed.tzinfo else parsed.replace(tzinfo=timezone.utc)


def positive(text: str) -> int:
    if not text.isdigit() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)
