"""The tables of docs/accuracy.md.

    RECSYS_DATASETS=/data python benchmarks/accuracy.py [--only REGEX] [--skip REGEX]

Each cell is kept in build/accuracy, so a stopped run resumes. Delete that folder to measure again.
The exit status is 1 if a target that was measured is missed.
"""

import argparse
import logging
import os
import re
import sys
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path

from accuracy_table import datasets
from accuracy_table.cells import PUBLISHED_EASE, ROWS, Cell, Store, all_cells, fill
from accuracy_table.targets import Targets

from recsys_spark.spark.session import silence_jvm


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))


def ndcg_table(store: Store) -> str:
    def line(title: str, row: str, text: str) -> list[str]:
        results = [store.get(Cell(column, row)) for column in datasets.COLUMNS]
        return [title, *(text.format(**result) if result else "" for result in results)]

    rows = [line(row, row, "{ndcg[0]:.4f}") for row in ROWS]
    rows += [line("± for multinomial", "multinomial", "{ndcg[1]:.4f}")]
    rows += [line("test users", "popular", "{users:,}"), line("cold users", "popular", "{cold_users:,}")]
    return markdown(["NDCG@20", *(column.replace("/", ", ") for column in datasets.COLUMNS)], rows)


def gowalla_table(store: Store) -> str:
    results = {row: result for row in ROWS if (result := store.get(Cell("gowalla", row)))}
    texts = ("{recall[0]:.4f} ± {recall[1]:.4f}", "{ndcg[0]:.4f} ± {ndcg[1]:.4f}", "{fit_seconds:.1f}")
    rows = [[row, *(text.format(**result) for text in texts)] for row, result in results.items()]
    return markdown(["gowalla", "Recall@20", "NDCG@20", "seconds to fit"], rows)


def chosen_table(store: Store) -> str:
    def chosen(cell: Cell) -> str:
        if not (search := store.get(cell, "search")):
            return ""
        changed = {key.removeprefix("model."): value for key, value in search["settings"].items()}
        return ", ".join(f"{key} {value:g}" for key, value in changed.items() if key != "name") or "the defaults"

    rows = [row for row in ROWS if row.endswith("tuned")]
    columns = (*datasets.MAIN, *datasets.TEMPORAL)
    return markdown(["", *rows], ([column, *(chosen(Cell(column, row)) for row in rows)] for column in columns))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="run the cells whose SET:ROW matches, such as 'msweb:.*ease'")
    parser.add_argument("--skip", default="$^", help="leave out the cells that match")
    parser.add_argument("--cache", type=Path, default=Path("build/accuracy"))
    args = parser.parse_args()
    if not os.environ.get("RECSYS_DATASETS"):
        parser.error("set RECSYS_DATASETS to the folder of public data sets")
    root, store = Path(os.environ["RECSYS_DATASETS"]).resolve(), Store(args.cache)
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("recsys_spark").setLevel(logging.INFO)
    silence_jvm()

    def batch(cell: Cell) -> tuple[bool, str]:
        """The one very slow cell comes last."""
        return cell.row == PUBLISHED_EASE, cell.column

    wanted = [cell for cell in all_cells() if re.search(args.only, str(cell)) and not re.search(args.skip, str(cell))]
    for (_, column), cells in groupby(sorted((cell for cell in wanted if not store.get(cell)), key=batch), batch):
        fill(root, store, column, list(cells))

    verdicts = [target.verdict() for target in Targets(store, root)]
    targets = markdown(["", "Target", "Bound", "Measured"], verdicts)
    print(ndcg_table(store), gowalla_table(store), targets, chosen_table(store), sep="\n\n")
    return int(any(verdict == "FAIL" for verdict, *_ in verdicts))


if __name__ == "__main__":
    sys.exit(main())
