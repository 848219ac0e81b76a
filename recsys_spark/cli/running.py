"""The commands that make a run: all at once, or a stage at a time."""

from __future__ import annotations

import argparse
import re
import tempfile
import uuid
from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from recsys_spark.cli.console import Console
from recsys_spark.cli.inspecting import show, summarise
from recsys_spark.cli.options import add_command, given_settings, moment, request_delta_if_read, warehouse_at
from recsys_spark.errors import InputError
from recsys_spark.spark.session import request_delta
from recsys_spark.times import as_cutoff

STAGES = ("ingest", "train", "recommend", "check", "publish")


def add_commands(commands: Any) -> None:
    for command in (run, ingest, train, recommend, check, publish):
        name = command.__name__
        parser = add_command(commands, name, command)
        starts = name in ("run", "ingest")
        parser.add_argument(
            "--run-id", required=not starts, type=_run_id, metavar="ID", help="shared by the stages of one run"
        )
        if starts:
            parser.add_argument("--input", required=True, metavar="PATH", help="a file, folder, glob or table:NAME")
            parser.add_argument("--as-of", type=moment, metavar="TIME", help="use only the events before this time")
        if name in ("run", "train"):
            parser.add_argument("--reuse-model", action="store_true", help="score with the published model, if any")
        if name in ("run", "check", "publish"):
            parser.add_argument("--force", action="store_true", help="publish in spite of signs of a broken night")
    parser = add_command(commands, "demo", demo, warehouse=False)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the sample and its warehouse in this folder")


def run(args: argparse.Namespace, console: Console) -> None:
    """Ingest, train, recommend, check and publish."""
    _run_stages(args, console, STAGES)


def ingest(args: argparse.Namespace, console: Console) -> None:
    """Stage 1: store new input, and build the histories."""
    _run_stages(args, console, ["ingest"])


def train(args: argparse.Namespace, console: Console) -> None:
    """Stage 2: fit the model."""
    _run_stages(args, console, ["train"])


def recommend(args: argparse.Namespace, console: Console) -> None:
    """Stage 3: write the lists."""
    _run_stages(args, console, ["recommend"])


def check(args: argparse.Namespace, console: Console) -> None:
    """Stage 4: decide whether the lists are fit to publish."""
    _run_stages(args, console, ["check"])


def publish(args: argparse.Namespace, console: Console) -> None:
    """Stage 5: make the lists the ones that readers see."""
    _run_stages(args, console, ["publish"])


def demo(args: argparse.Namespace, console: Console) -> None:
    """Run on a generated shop, and print some lists."""
    from recsys_spark.sample import write_sample

    if args.keep and args.keep.exists() and (args.keep.is_file() or any(args.keep.iterdir())):
        raise InputError(f"{args.keep} is not an empty folder.")
    with tempfile.TemporaryDirectory() as temporary:
        folder = args.keep or Path(temporary)
        write_sample(folder)
        args.input, args.warehouse = str(folder / "orders.csv"), str(folder / "warehouse")
        args.set = [f"items.path={folder / 'items.csv'}", *args.set]
        args.run_id = None
        run(args, console)
        args.config, args.set = [], []
        for args.user in [] if console.as_json else ["C1", "C2", "C3"]:
            print()
            show(args, console)


def _run_stages(args: argparse.Namespace, console: Console, stages: Sequence[str]) -> None:
    from recsys_spark.settings.sections import resolve

    given, options = given_settings(args, console), vars(args)
    as_of = as_cutoff(options.get("as_of"))
    # Before the warehouse is opened: a remote one starts Spark, after which no jar can be added.
    if "ingest" in stages:
        request_delta_if_read(resolve(given), args.input)
    if "publish" in stages and any(key.startswith("publish.delta") and value for key, value in given.items()):
        request_delta()
    from recsys_spark.nightly.sequence import Request, open_job, run_stages

    warehouse = warehouse_at(args.warehouse)
    run_id = args.run_id or f"{datetime.now(timezone.utc):%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:6]}"
    flags = options.get("reuse_model", False), options.get("force", False)
    request = Request(run_id, stages, given, options.get("input", ""), as_of, *flags)
    job, left = open_job(warehouse, request)
    request_delta_if_read(job.settings)
    run_stages(job, left, request)
    summarise(warehouse, warehouse.run(run_id), console)


def _run_id(text: str) -> str:
    if not re.fullmatch(r"[\w.:+@=~-]{1,250}", text):
        raise argparse.ArgumentTypeError("use up to 250 letters, digits and the signs _ . : + @ = ~ -")
    return text
