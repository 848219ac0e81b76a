"""A run, described for programs and for people."""

from typing import Any

from recsys_spark.warehouse.records import Run
from recsys_spark.warehouse.store import Warehouse

OUTPUTS = ("recommendations", "similar_items", "alternatives", "related_items", "similar_users", "popular_items")


def describe(warehouse: Warehouse, run: Run) -> dict[str, Any]:
    outputs = {name: warehouse.table(run.lists, name) for name in OUTPUTS if run.lists and name in run.lists.checksums}
    seconds = dict(run.seconds)
    # Indexing happens in the train stage, but prepares the data and is the same for every model.
    seconds["ingest"] = round(seconds["ingest"] + seconds.pop("index", 0), 3)
    return {
        "run_id": run.id,
        "status": run.status,
        "published": warehouse.state().published == run.id,
        "recommendations": None,
        **outputs,
        "model": warehouse.at(run.model.path) if run.model else None,
        "model_name": run.settings["model"]["name"],
        "rows_read": run.rows_read,
        "rows_rejected": sum(run.rejected.values()),
        "notes": [note for notes in run.notes.values() for note in notes],
        "seconds": seconds,
        "lists": run.facts.model_dump() if run.facts else None,
        **run.model_dump(
            mode="json",
            include={"rejected", "columns", "users", "interactions", "refusal", "as_of", "newest_event"},
        ),
    }


def as_text(summary: dict[str, Any]) -> str:
    status = {
        "published": "published" if summary["published"] else "published earlier, and since replaced",
        "backfill": "kept as a backfill; newer lists stay published",
    }.get(summary["status"], summary["status"])
    rejected = ", ".join(f"{count:,} {reason}" for reason, count in summary["rejected"].items())
    kept = summary["rows_read"] - summary["rows_rejected"]
    lines = [
        ("run", f"{summary['run_id']}: {status}"),
        ("columns", ", ".join(f"{role} = {name}" for role, name in summary["columns"].items())),
        ("rows", f"{summary['rows_read']:,} read, {kept:,} kept" + (f"; rejected: {rejected}" if rejected else "")),
        ("histories", f"{summary['users']:,} users, {summary['interactions']:,} distinct interactions"),
        *(("note", note) for note in summary["notes"]),
    ]
    if lists := summary["lists"]:
        share = lists["fallback_rows"] / max(lists["rows"], 1)
        made = f"{lists['users']:,} users, {lists['items']:,} distinct items, {share:.1%} of rows from fallback"
        lines.append((summary["model_name"], made))
    lines.append(("seconds", ", ".join(f"{step} {seconds:.1f}" for step, seconds in summary["seconds"].items())))
    lines += [(name.replace("_", " "), summary[name]) for name in OUTPUTS if summary.get(name)]
    return "\n".join(f"{label:<16} {text}" for label, text in lines)
