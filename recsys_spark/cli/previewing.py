"""The command that shows what a run would make of an input."""

from __future__ import annotations

import argparse
from contextlib import closing
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from recsys_spark.cli.console import Console
from recsys_spark.cli.options import add_command, given_settings, moment, request_delta_if_read
from recsys_spark.spark.session import current_session
from recsys_spark.times import as_cutoff

if TYPE_CHECKING:
    from recsys_spark.reading.inspection import Inspection

_TYPES_SHOWN = 20


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "inspect", inspect, warehouse=False)
    parser.add_argument("--input", required=True, metavar="PATH", help="a file, folder, glob or table:NAME")
    parser.add_argument("--as-of", type=moment, metavar="TIME", help="use only the events before this time")
    parser.add_argument("--output", metavar="FILE", help="also write a settings file to start from; - for stdout")
    parser.add_argument("--overwrite", action="store_true", help="replace the file if it exists")
    parser.add_argument("--work-dir", metavar="DIR", help="on a cluster, a folder that every node can reach")


def inspect(args: argparse.Namespace, console: Console) -> None:
    """Show what a run would make of an input, with nothing stored."""
    from recsys_spark.settings.conflicts import refuse_sections
    from recsys_spark.settings.loading import read_given
    from recsys_spark.settings.sections import resolve
    from recsys_spark.storage.outputs import Output

    given = given_settings(args, console)
    settings, as_of = resolve(given), as_cutoff(args.as_of)
    output = console.output(Output.if_named(args.output, args.overwrite))
    if not output:
        refuse_sections(
            read_given([], args.set),
            ("model", "items", "recommend", "rules", "similar", "gate", "publish"),
            "`inspect`",
        )
    request_delta_if_read(settings, args.input)
    from recsys_spark.reading.inspection import inspect_input
    from recsys_spark.work_folder import WorkFolder

    with closing(WorkFolder(current_session(), args.work_dir)) as work_folder:
        found = inspect_input(work_folder, args.input, settings, as_of)
    if output:
        output.write(found.settings_file(given))
    console.result(asdict(found) | {"funnel": found.funnel.model_dump()}, _as_text(found))


def _as_text(found: Inspection) -> str:
    from recsys_spark.nightly.summary import file_lines, labelled, unused_lines
    from recsys_spark.warehouse.records import FileNote

    lines = [("files", f"{found.files:,} read")]
    lines += file_lines(
        [FileNote(path=path, outcome=f"passed over as {why}") for path, why in found.passed_over.items()], most=None
    )
    for role, names in found.columns.items():
        kind = f" ({found.id_types[role]})" if role in found.id_types else ""
        samples = f", such as {' | '.join(found.samples[role])}" if found.samples.get(role) else ""
        lines.append((role, f"{' or '.join(names)}{kind}{samples}"))
    lines += unused_lines(found.unused_columns)
    if found.first_event and found.newest_event:
        lines.append(("time span", f"{found.first_event:%Y-%m-%d %H:%M} to {found.newest_event:%Y-%m-%d %H:%M} UTC"))
    lines += [
        ("event type", "{type}: {rows:,} rows, {meaning}".format(**one)) for one in found.event_types[:_TYPES_SHOWN]
    ]
    lines += [*found.funnel.steps(), ("users", f"{found.users:,}")]
    lines += [
        (f"heaviest {what}", ", ".join(f"{one} ({count:,})" for one, count in heaviest))
        for what, heaviest in found.heaviest.items()
    ]
    return labelled([*lines, *(("note", note) for note in found.notes)])
