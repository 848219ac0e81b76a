"""The command line. Commands import what they need when they run, so that `--help` and mistakes answer at once."""

import argparse
import sys
import traceback
from collections.abc import Sequence

from recsys_spark.cli import evaluating, inspecting, maintaining, previewing, running
from recsys_spark.cli.console import Console, first_cause
from recsys_spark.cli.interrupts import Interrupts
from recsys_spark.errors import RecsysError


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        "recsys-spark", description="Logs in, top-k recommendations out.", allow_abbrev=False
    )
    commands = root.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for group in (running, previewing, evaluating, inspecting, maintaining):
        group.add_commands(commands)
    return root


def main(argv: Sequence[str] | None = None) -> int:
    args = parser().parse_args(argv)
    with Console(args.json, args.verbose) as console, Interrupts() as interrupts:
        try:
            args.command(args, console)
        except BrokenPipeError:
            sys.stdout = None
        except (Exception, KeyboardInterrupt) as error:
            if interrupts.came or isinstance(error, KeyboardInterrupt):
                console.error("Interrupted.")
                return 130
            if isinstance(error, RecsysError):
                console.error(str(error))
                return error.exit_status
            console.error(
                traceback.format_exc() if args.verbose else f"{first_cause(error)}\nAdd --verbose for details."
            )
            return 1
    return 0
