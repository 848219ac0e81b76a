"""The commands that measure models. They need no warehouse."""

from __future__ import annotations

import argparse
from contextlib import closing
from typing import TYPE_CHECKING, Any

from recsys_spark.cli.console import Console, table
from recsys_spark.cli.options import add_command, given_settings, moment, positive, request_delta_if_read
from recsys_spark.errors import InputError
from recsys_spark.evaluation.results import ACCURACY
from recsys_spark.spark.session import current_session

if TYPE_CHECKING:
    from collections.abc import Iterable

    from recsys_spark.evaluation.settings import Protocol
    from recsys_spark.settings.sections import Settings
    from recsys_spark.work_folder import WorkFolder


def add_commands(commands: Any) -> None:
    parser = _add_study(commands, evaluate, sample=None)
    parser.add_argument("--model", action="append", metavar="NAME|FILE", help="a model or settings file; repeatable")
    parser.add_argument("--test", dest="held_out", metavar="PATH", help="test on these events, instead of a split")
    parser.add_argument("--report", metavar="FILE", help="also write an HTML report")

    parser = _add_study(commands, tune, sample=5000)
    parser.add_argument("--output", required=True, metavar="FILE", help="the settings file to write")
    parser.add_argument("--overwrite", action="store_true", help="replace the file if it exists")
    parser.add_argument("--model", action="append", metavar="NAME", help="a model to search; may be repeated")
    parser.add_argument("--trials", type=positive, default=30, help="the most fits, over all models (default: 30)")
    parser.add_argument("--metric", choices=ACCURACY, default="ndcg", help="what to maximise (default: ndcg)")
    parser.add_argument("--search", action="append", default=[], metavar="KEY=A,B", help="search only these values")
    parser.add_argument("--validation", dest="held_out", metavar="PATH", help="use these events, instead of a split")
    parser.add_argument("--no-test", action="store_true", help="put no test events aside: the input holds none")


def _add_study(commands: Any, command: Any, sample: int | None) -> argparse.ArgumentParser:
    parser = add_command(commands, command.__name__, command, warehouse=False)
    parser.add_argument("--input", required=True, metavar="PATH", help="a file, folder, glob or table:NAME")
    parser.add_argument("--split", help="temporal, leave-last-out, random or users (default: temporal if possible)")
    parser.add_argument("--share", type=float, help="the share to hold out (default: 0.2)")
    parser.add_argument("--cutoff", type=moment, metavar="TIME", help="where a temporal split falls")
    parser.add_argument("--seed", type=int, help="chooses the split and the sample (default: 1)")
    parser.add_argument("--k", type=positive, help="the length of the lists (default: recommend.k)")
    parser.add_argument("--sample", type=positive, default=sample, help=f"users to score (default: {sample or 'all'})")
    parser.add_argument("--work-dir", metavar="DIR", help="on a cluster, a folder that every node can reach")
    return parser


def evaluate(args: argparse.Namespace, console: Console) -> None:
    """Compare models on held-out events."""
    from recsys_spark.evaluation.settings import contenders, refuse_unused
    from recsys_spark.settings.loading import read_given
    from recsys_spark.storage.outputs import Output

    given, protocol = given_settings(args, console), _protocol(args, "test")
    models = contenders(given, args.model)
    refuse_unused(read_given([], args.set), models.values(), protocol)
    report = console.output(Output.if_named(args.report, overwrite=True))
    with closing(_work_folder(args, models.values())) as work_folder:
        from recsys_spark.evaluation.api import compare

        comparison = compare(work_folder, args.input, models, protocol, args.held_out, report)
    header, *rows = comparison.rows()
    ending = f"\nWrote {args.report}." if args.report else ""
    text = f"{comparison.facts}\n\n{table(header, rows)}\n\n± gives the 95% confidence interval.{ending}"
    console.result(comparison.as_dict(), text)


def tune(args: argparse.Namespace, console: Console) -> None:
    """Search models' settings on validation events, and write the best to a settings file."""
    from recsys_spark.evaluation.tuning import Tuner
    from recsys_spark.storage.outputs import Output

    tuner = Tuner(given_settings(args, console), args.model, args.trials, args.metric, _space(args.search))
    protocol = _protocol(args, "validation")
    output = console.output(Output(args.output, args.overwrite))
    with closing(_work_folder(args, [tuner.settings])) as work_folder:
        from recsys_spark.evaluation.study import open_study

        with open_study(work_folder, args.input, tuner.settings, protocol, args.held_out, not args.no_test) as study:
            tuned = tuner.run(study)
    output.write(tuned.as_toml())
    rows = [
        (
            "*" * (trial is tuned.best),
            trial.number,
            trial.score,
            trial.model["name"],
            " ".join(f"{key}={value}" for key, value in trial.model.items() if key != "name") or "the defaults",
        )
        for trial in tuned.trials
    ]
    trials = table(("", "trial", ACCURACY[tuned.metric], "model", ""), rows)
    ending = f"Wrote trial {tuned.best.number} to {args.output}. The best of many is flattered: `evaluate` it."
    if tuned.settings.get("input.filter") != tuned.given.get("input.filter"):
        ending += " The file leaves out the part of input.filter that ends at a date, so that it lets new events in."
    console.result(tuned.as_dict(), f"{tuned.facts}\n\n{trials}\n\n{ending}")


def _protocol(args: argparse.Namespace, held_out: str) -> Protocol:
    from recsys_spark.evaluation.settings import Protocol

    protocol = Protocol.of(**{name: getattr(args, name) for name in Protocol.model_fields})
    if args.held_out is not None:
        protocol.refuse_split(held_out)
    return protocol


def _space(searches: list[str]) -> dict[str, list[Any]]:
    from recsys_spark.settings.loading import read_given

    space: dict[str, list[Any]] = {}
    for search in searches:
        key, equals, values = search.partition("=")
        if not equals:
            raise InputError("--search takes KEY=A,B, such as --search neighbours=50,200.")
        if key.strip() in space:
            raise InputError(f"--search names {key.strip()} twice. Give all its values in one.")
        space[key.strip()] = [read_given([], [f"value={value.strip()}"]).get("value") for value in values.split(",")]
    return space


def _work_folder(args: argparse.Namespace, models: Iterable[Settings]) -> WorkFolder:
    for settings in models:
        for path in (args.input, args.held_out):
            request_delta_if_read(settings, path)
    from recsys_spark.work_folder import WorkFolder

    return WorkFolder(current_session(), args.work_dir)
