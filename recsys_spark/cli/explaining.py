"""The command that traces a recommendation to its causes."""

import argparse
from typing import Any

from recsys_spark.cli.console import Console, table
from recsys_spark.cli.options import add_command, add_run_choice, open_warehouse

_CAUSES_PER_ITEM = 5


def add_commands(commands: Any) -> None:
    parser = add_run_choice(add_command(commands, "explain", explain))
    parser.add_argument("--user", required=True)
    parser.add_argument("--item", help="one item, listed or not, with all its causes (default: the whole list)")


def explain(args: argparse.Namespace, console: Console) -> None:
    """Show which history items lie behind a user's recommendations."""
    from recsys_spark.reading.explain import explain as take_apart

    warehouse = open_warehouse(args, console)
    found = take_apart(warehouse, warehouse.run(args.run_id), args.user, args.item)
    most = None if args.item else _CAUSES_PER_ITEM
    blocks = [_as_text(row, found["background_is"], most) for row in found["recommendations"]]
    console.result(found, "\n\n".join(blocks) or f"User {found['user']} has no recommendations.")


def _as_text(row: dict[str, Any], background_is: str, most: int | None) -> str:
    shown = row["because"][:most]
    lines = [
        (
            cause["contribution"],
            cause["users"],
            cause.get("item", f"segment {cause.get('segment')}"),
            cause.get("title"),
        )
        for cause in shown
    ]
    if rest := row["because"][len(shown) :]:
        lines.append((sum(cause["contribution"] for cause in rest), None, "", f"{len(rest):,} more history items"))
    lines += [(row["background"], None, "", background_is), (row["total"], None, "", "score")]
    heading = f"{row['rank']}." if row["rank"] else "Not in the list:"
    body = table(("adds", "users", "from", ""), [(f"{adds:+.5f}", *others) for adds, *others in lines])
    return " ".join(f"{heading} {row['item']} {row['title'] or ''}".split()) + f"\n{body}"
