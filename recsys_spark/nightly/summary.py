"""A run, described for programs and for people."""

from collections import defaultdict
from datetime import datetime, timedelta, timezone
from typing import Any

from recsys_spark.histories.funnel import Funnel
from recsys_spark.outputs.registry import OUTPUTS
from recsys_spark.warehouse.records import FileNote, Night, Run, State
from recsys_spark.warehouse.store import Warehouse

Line = tuple[str, str]
_FILES_SHOWN = 10
_HOW_TO_USE = {
    "event": "input.event, or leave its rows out with input.filter",
    "refunded": "input.refunded, or leave its rows out with input.filter",
}


def describe(warehouse: Warehouse, state: State, run: Run) -> dict[str, Any]:
    outputs = {name: warehouse.table(run.lists, name) for name in OUTPUTS if run.lists and name in run.lists.checksums}
    seconds = dict(run.seconds)
    # Indexing happens in the train stage, but prepares the data and is the same for every model.
    seconds["ingest"] = round(seconds["ingest"] + seconds.pop("index", 0), 3)
    is_published = state.published == run.id
    later = [
        other for other in state.runs if is_published and other.status == "refused" and other.started > run.started
    ]
    as_stored = {
        "rejected",
        "columns",
        "unused_columns",
        "files",
        "funnel",
        "tonight",
        "users",
        "interactions",
        "eligible_items",
    }
    return {
        "run_id": run.id,
        "status": status_of(run),
        "published": is_published,
        "age_hours": round((datetime.now(timezone.utc) - run.started) / timedelta(hours=1), 2),
        "refused_since": [{"run_id": other.id, "refusal": other.refusal} for other in later],
        "recommendations": None,
        **outputs,
        "model": warehouse.at(run.model.path) if run.model else None,
        "model_name": run.settings["model"]["name"],
        "rows_read": run.rows_read,
        "rows_rejected": sum(run.rejected.values()),
        "rows_removed": sum(note.removed for note in run.files),
        "notes": [
            *(note for notes in run.notes.values() for note in notes),
            *(text for _, text in file_lines(run.files)),
        ],
        "seconds": seconds,
        "lists": run.facts.model_dump() if run.facts else None,
        **run.model_dump(mode="json", include={*as_stored, "warnings", "refusal", "started", "as_of", "newest_event"}),
    }


def status_of(run: Run) -> str:
    return "rolled back" if run.rolled_back else run.status


def as_text(run: Run, summary: dict[str, Any]) -> str:
    status = {
        "published": "published" if summary["published"] else "published earlier, and since replaced",
        "backfill": "kept as a backfill; newer lists stay published",
    }.get(summary["status"], summary["status"])
    hours = summary["age_hours"]
    age = (
        f"{hours / 24:.1f} days" if hours >= 48 else f"{hours:.1f} hours" if hours >= 1 else f"{hours * 60:.0f} minutes"
    )
    newest = f", with events up to {run.newest_event:%Y-%m-%d %H:%M}" if run.newest_event else ""
    funnel = run.funnel or Funnel(
        rows_read=run.rows_read, rejected=run.rejected, unused={}, pairs=run.interactions, removed={}
    )
    lines = [
        ("run", f"{run.id}: {status}"),
        ("age", f"{age}{newest}"),
        *([("refused", run.refusal)] if run.refusal else []),
        *(("refused since", f"{other['run_id']}: {other['refusal']}") for other in summary["refused_since"]),
        ("columns", ", ".join(f"{role} = {name}" for role, name in run.columns.items())),
        *unused_lines(run.unused_columns),
        *file_lines(run.files),
        *([("last arrival", _night(run.tonight))] if run.tonight and run.tonight.rows < run.rows_read else []),
        *funnel.steps(),
        ("histories", f"{run.users:,} users, {run.interactions:,} distinct interactions"),
        *(("note", note) for notes in run.notes.values() for note in notes),
    ]
    if lists := run.facts:
        eligible = "" if run.eligible_items is None else f" of {run.eligible_items:,} eligible"
        share = lists.fallback_rows / max(lists.rows, 1)
        made = f"{lists.users:,} users, {lists.items:,} distinct items{eligible}, {share:.1%} of rows from fallback"
        lines.append((summary["model_name"], made))
        if lists.overlap is not None:
            lines.append(("moved", f"{1 - lists.overlap:.0%} of the items are new to their list"))
    lines += [("warning", warning) for warning in run.warnings]
    lines.append(("seconds", ", ".join(f"{step} {seconds:.1f}" for step, seconds in summary["seconds"].items())))
    return labelled([*lines, *((name.replace("_", " "), summary[name]) for name in OUTPUTS if summary.get(name))])


def labelled(lines: list[Line]) -> str:
    return "\n".join(f"{label:<16} {text}" for label, text in lines)


def unused_lines(columns: dict[str, str]) -> list[Line]:
    return [
        ("unused column", f"{name} could be the {role}. Name it in {_HOW_TO_USE.get(role, f'input.{role}')}")
        for name, role in columns.items()
    ]


def file_lines(notes: list[FileNote], most: int | None = _FILES_SHOWN) -> list[Line]:
    """One line for each outcome. `--json` names every file."""
    alike = defaultdict(list)
    for note in notes:
        alike[note.outcome].append(note)
    lines = []
    for outcome, own in alike.items():
        counts = {
            "removed": sum(note.removed for note in own),
            "added": sum(note.added for note in own),
            "kept from before": sum(note.kept for note in own),
        }
        rows = ", ".join(f"{count:,} rows {what}" for what, count in counts.items() if count or what == "removed")
        paths = ", ".join(note.path for note in own[:most]) + (
            f" and {len(own) - most:,} more" if most and len(own) > most else ""
        )
        lines.append(("files", f"{outcome}: {paths}" + (f" ({rows})" if any(counts.values()) else "")))
    return lines


def _night(night: Night) -> str:
    usual = f" (a usual day has {night.usual_rows:,})" if night.usual_rows else ""
    reasons = []
    for reason, count in night.rejected.items():
        before = "" if night.usual_rejected is None else f", usually {night.usual_rejected.get(reason, 0):.0%}"
        reasons.append(f"{count:,} {reason} ({count / night.rows:.0%}{before})")
    return f"{night.rows:,} read{usual}, {night.kept:,} kept" + (f"; rejected: {', '.join(reasons)}" if reasons else "")
