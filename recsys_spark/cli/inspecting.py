"""The commands that read a warehouse."""

from __future__ import annotations

import argparse
from contextlib import closing
from typing import TYPE_CHECKING, Any

from recsys_spark.cli import explaining
from recsys_spark.cli.console import Console, table
from recsys_spark.cli.options import add_command, add_run_choice, open_warehouse, positive
from recsys_spark.errors import InputError, RefusedError

if TYPE_CHECKING:
    from recsys_spark.warehouse.records import Run
    from recsys_spark.warehouse.store import Warehouse

_HISTORY_LINES = 20


def add_commands(commands: Any) -> None:
    add_run_choice(add_command(commands, "status", status))
    add_command(commands, "runs", runs)
    add_run_choice(add_command(commands, "show", show)).add_argument("--user", required=True)
    explaining.add_commands(commands)

    parser = add_run_choice(add_command(commands, "export", export))
    parser.add_argument(
        "--output", required=True, metavar="FILE", help="ending in .csv, .jsonl or .parquet; - for stdout"
    )
    parser.add_argument("--format", choices=("csv", "jsonl", "parquet"), help="default: from the file's name")
    parser.add_argument("--table", default="recommendations", help="or another output, such as similar_items")
    parser.add_argument("--wide", action="store_true", help="one row per user, instead of one per item")
    parser.add_argument("--overwrite", action="store_true", help="replace the file if it exists")

    parser = add_run_choice(add_command(commands, "verify", verify))
    parser.add_argument("--users", type=positive, default=25, help="the size of the sample (default: 25)")
    parser.add_argument("--seed", type=positive, default=1, help="chooses the sample (default: 1)")

    parser = add_command(commands, "diff", diff)
    parser.add_argument("before", nargs="?", help="a run id (default: the run published before the current one)")
    parser.add_argument("after", nargs="?", help="a run id (default: the published run)")

    parser = add_run_choice(add_command(commands, "counts", counts))
    parser.add_argument("--output", required=True, metavar="DIR", help="a new folder for the tables items and pairs")


def summarise(warehouse: Warehouse, run: Run, console: Console) -> None:
    from recsys_spark.nightly.summary import as_text, describe

    summary = describe(warehouse, warehouse.state(), run)
    console.result(summary, as_text(run, summary))


def status(args: argparse.Namespace, console: Console) -> None:
    """Describe the published run."""
    warehouse = open_warehouse(args, console)
    summarise(warehouse, warehouse.run(args.run_id), console)


def runs(args: argparse.Namespace, console: Console) -> None:
    """List the retained runs."""
    from recsys_spark.nightly.summary import describe, status_of

    warehouse = open_warehouse(args, console)
    state = warehouse.state()
    rows = [
        (
            "*" * (run.id == state.published),
            run.id,
            status_of(run),
            f"{run.cutoff:%Y-%m-%d %H:%M}",
            run.settings["model"]["name"],
            f"{run.users:,}",
            run.refusal,
        )
        for run in state.runs
    ]
    text = (
        table(("", "run", "status", "cut-off", "model", "users", ""), rows)
        if rows
        else f"There are no runs in {warehouse.root}."
    )
    console.result(
        {"published": state.published, "runs": [describe(warehouse, state, run) for run in state.runs]}, text
    )


def show(args: argparse.Namespace, console: Console) -> None:
    """Print a user's history and list."""
    from recsys_spark.reading.show import show_user

    warehouse = open_warehouse(args, console)
    shown = show_user(warehouse, warehouse.run(args.run_id), args.user)
    history, more = shown["history"][:_HISTORY_LINES], len(shown["history"]) - _HISTORY_LINES
    owned = [("", row["item"], row["title"]) for row in history] + [("", f"and {more:,} more", "")] * (more > 0)
    listed = [
        (row["rank"], row["item"], f"{row['score']:.4g}", row["source"], row["title"])
        for row in shown["recommendations"]
    ]
    has = table(("", "", ""), owned)
    console.result(shown, f"User {shown['user']} has:{has}\n{table(('rank', 'item', 'score', 'source', ''), listed)}")


def export(args: argparse.Namespace, console: Console) -> None:
    """Write the published lists to one CSV, JSON Lines or Parquet file."""
    from recsys_spark.outputs.registry import OUTPUTS
    from recsys_spark.reading.export import export as write
    from recsys_spark.storage.outputs import Output

    if args.table not in OUTPUTS:
        raise InputError(f"--table must be one of {', '.join(OUTPUTS)}.")
    warehouse = open_warehouse(args, console)
    lists = warehouse.table(warehouse.run(args.run_id).lists, args.table)
    rows = write(lists, console.output(Output(args.output, args.overwrite, makes_folder=True)), args.format, args.wide)
    console.result({"output": args.output, "rows": rows}, f"Wrote {rows:,} rows to {args.output}.")


def verify(args: argparse.Namespace, console: Console) -> None:
    """Recompute a sample of a run with scipy, and fail on any difference."""
    from recsys_spark.verification.counts import Difference
    from recsys_spark.verification.run import check_intact, recompute, workspace_for_checking

    warehouse = open_warehouse(args, console)
    run = warehouse.run(args.run_id)
    try:
        with workspace_for_checking(warehouse, run) as workspace:
            check_intact(workspace, warehouse, run)
            checked = recompute(workspace, warehouse, run, args.users, args.seed)
    except Difference as difference:
        raise RefusedError(f"Run {run.id} is wrong: {difference}.") from None
    weights = f"the counts, and the weights of {checked.items:,} items, match the formulas"
    if not run.trained_on:
        weights = "the weights were not recomputed, because users have been erased since training"
    text = f"Run {run.id} is intact. The lists of {checked.users:,} users match the model; {weights}."
    console.result({"run_id": run.id, "users": checked.users, "items": checked.items}, text)


def diff(args: argparse.Namespace, console: Console) -> None:
    """Measure how far two runs' lists differ."""
    from recsys_spark.nightly.publishing import previous_run
    from recsys_spark.reading.diff import diff_lists
    from recsys_spark.spark.frames import read_frame
    from recsys_spark.spark.session import current_session

    warehouse = open_warehouse(args, console)
    before, after = warehouse.run(args.before) if args.before else previous_run(warehouse), warehouse.run(args.after)
    paths = [warehouse.table(run.lists, "recommendations") for run in (before, after)]
    figures = {"before": before.id, "after": after.id} | diff_lists(
        *(read_frame(current_session(), path) for path in paths)
    )
    rows = [
        (name.replace("_", " "), f"{value:.1%}" if isinstance(value, float) else value)
        for name, value in figures.items()
    ]
    console.result(figures, table(rows[0], rows[1:]))


def counts(args: argparse.Namespace, console: Console) -> None:
    """Write a run's item counts and its whole table of pair counts."""
    from recsys_spark.nightly.job import Job
    from recsys_spark.reading.pair_counts import write_counts
    from recsys_spark.storage.files import file_system, locate

    if args.output == "-":
        raise InputError("`counts` writes two tables, so --output must name a folder.")
    warehouse, output = open_warehouse(args, console), locate(args.output)
    run, files = warehouse.run(args.run_id), file_system(output)
    if files.exists(output) and files.walk(output):
        raise InputError(f"{args.output} is not empty. Name a new folder.")
    with closing(Job(warehouse, run.settings)) as job:
        write_counts(
            job.workspace, warehouse.table(run.histories, "histories"), job.settings.model.history_damping, output
        )
    console.result(
        {name: f"{output}/{name}" for name in ("items", "pairs")}, f"Wrote {output}/items and {output}/pairs."
    )
