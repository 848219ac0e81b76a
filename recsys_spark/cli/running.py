"""The commands that make a run: all at once, or a stage at a time."""

from __future__ import annotations

import argparse
import re
import tempfile
import uuid
from collections.abc import Sequence
from contextlib import closing
from datetime import datetime, timezone
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recsys_spark.cli.console import Console
from recsys_spark.cli.inspecting import show, summarise
from recsys_spark.cli.options import add_command, given_settings, moment, request_delta_if_read, warehouse_at
from recsys_spark.errors import InputError
from recsys_spark.session import request_delta

if TYPE_CHECKING:
    from recsys_spark.nightly.job import Job
    from recsys_spark.settings import Given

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
            parser.add_argument("--force", action="store_true", help="accept a dead feed, or lost users or coverage")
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
        args.run_id, args.as_of, args.reuse_model, args.force = None, None, False, False
        run(args, console)
        for args.user in [] if console.as_json else ["C1", "C2", "C3"]:
            print()
            show(args, console)


def _run_stages(args: argparse.Namespace, console: Console, stages: Sequence[str]) -> None:
    from recsys_spark.nightly.job import Job, log
    from recsys_spark.settings import resolve

    given = given_settings(args, console)
    starts = "ingest" in stages
    # Before the warehouse is opened: a remote one starts Spark, after which no jar can be added.
    if starts:
        request_delta_if_read(resolve(given), args.input)
    if "publish" in stages and any(key.startswith("publish.delta") and value for key, value in given.items()):
        request_delta()
    warehouse = warehouse_at(args.warehouse)
    run_id = args.run_id or f"{datetime.now(timezone.utc):%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:6]}"
    earlier = warehouse.state().find(run_id) if starts else warehouse.run(run_id)
    if earlier and earlier.status == "published":
        log.info("Run %s was published already, and stays as it is. Give a new --run-id to run again.", run_id)
        stages = [stage for stage in stages if stage == "publish"]

    with closing(Job(warehouse, given if starts or not earlier else _layered(earlier.given, given))) as job:
        request_delta_if_read(job.settings)
        for stage in stages:
            _run_stage(job, stage, run_id, args, will_publish="publish" in stages)
    summarise(warehouse, warehouse.run(run_id), console)


def _run_stage(job: Job, stage: str, run_id: str, args: argparse.Namespace, will_publish: bool) -> None:
    if stage == "ingest":
        from recsys_spark.inputs.sources import find_sources

        sources = find_sources(args.input, job.settings.input, exclude=job.warehouse.root)
        from recsys_spark.nightly import publishing, stages

        if will_publish:
            publishing.refuse_foreign_tables(job.warehouse, publishing.delta_targets(job.settings.publish))
        stages.ingest(job, run_id, args.input, sources, args.as_of)
    elif stage in ("train", "recommend"):
        from recsys_spark.nightly import stages

        stages.train(job, run_id, args.reuse_model) if stage == "train" else stages.recommend(job, run_id)
    else:
        from recsys_spark.nightly import gate, publishing

        (gate.check if stage == "check" else publishing.publish)(job, run_id, args.force)


def _layered(stored: Given, given: Given) -> Given:
    """A later stage starts from the settings that the run has been given so far."""
    from recsys_spark.settings import resolve

    if given.get("model.name", stored.get("model.name")) != stored.get("model.name"):
        stored = {key: value for key, value in stored.items() if not key.startswith("model.")}
    layered = stored | given
    for section in ("input", "feedback", "history"):
        before, after = (
            {key: value for key, value in side.items() if key.startswith(f"{section}.")} for side in (stored, layered)
        )
        if resolve(before) != resolve(after):
            raise InputError(
                f"The {section} settings differ from those of this run's ingest. Run `ingest` again with them."
            )
    return layered


def _run_id(text: str) -> str:
    if not re.fullmatch(r"[\w.:+@=~-]{1,250}", text):
        raise argparse.ArgumentTypeError("use up to 250 letters, digits and the signs _ . : + @ = ~ -")
    return text
