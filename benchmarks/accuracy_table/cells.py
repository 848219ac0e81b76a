"""The cells of the table: what each one runs, and the file that keeps its result."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accuracy_table import datasets
from recsys_spark.evaluation.settings import Protocol
from recsys_spark.evaluation.study import Study, open_study
from recsys_spark.evaluation.tuning import SAMPLE, Tuner
from recsys_spark.settings.sections import resolve
from recsys_spark.spark.session import current_session
from recsys_spark.work_folder import WorkFolder

COUNT_ROWS = ("popular", "cosine", "cosine tuned", "multinomial", "bernoulli", "ease tuned", "sparse-ease")
TEXT_ROWS = ("bag-of-words", "tfidf", "hybrid")
PUBLISHED_EASE = "ease l2=80"
ROWS = (*COUNT_ROWS, "sparse-ease tuned", PUBLISHED_EASE, "word2vec", "user-knn", *TEXT_ROWS)
# One fit of `ease` on these takes from many seconds to minutes.
_LARGE = ("gowalla", "amazon-beauty", "citeulike-a")
_SEQUENCES = ("online-retail", "ml-latest-small")


@dataclass(frozen=True)
class Cell:
    column: str
    row: str

    def __str__(self) -> str:
        return f"{self.column}:{self.row}"

    @property
    def model(self) -> str:
        return self.row.split()[0]


def all_cells() -> list[Cell]:
    cells = []
    for column in (*datasets.MAIN, *datasets.TEMPORAL):
        rows = [*COUNT_ROWS, "sparse-ease tuned", "user-knn", *["word2vec"] * (column in _SEQUENCES)]
        cells += [Cell(column, row) for row in rows if (column, row) != ("gowalla", "ease tuned")]
    cells += [Cell("amazon-office-text", row) for row in ("popular", "cosine", "multinomial", "user-knn")]
    cells += [Cell(column, row) for column in datasets.TEXT for row in TEXT_ROWS]
    for name in datasets.WITHHELD:
        cells += [
            Cell(f"{name}/warm", "multinomial"),
            Cell(f"{name}/warm", "hybrid"),
            Cell(f"{name}/withheld", "hybrid"),
        ]
    return [*cells, Cell("gowalla", PUBLISHED_EASE)]


class Store:
    """A JSON file for each cell's result, and one for its search."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def get(self, cell: Cell, kind: str = "result") -> Any:
        file = self._file(cell, kind)
        return json.loads(file.read_text()) if file.exists() else None

    def put(self, cell: Cell, kind: str, value: Any) -> None:
        file = self._file(cell, kind)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.with_suffix(".draft").write_text(json.dumps(value, indent=1))
        file.with_suffix(".draft").replace(file)

    def _file(self, cell: Cell, kind: str) -> Path:
        return self.folder / cell.column.replace("/", "-") / f"{cell.row.replace(' ', '-')}.{kind}.json"


def fill(root: Path, store: Store, column: str, cells: Sequence[Cell]) -> None:
    """Search on the validation events where a cell needs it, then measure on all the test users."""
    if untuned := [cell for cell in cells if cell.row.endswith("tuned") and not store.get(cell, "search")]:
        with _study(root, column, for_tuning=True) as (study, _):
            for cell in untuned:
                store.put(cell, "search", _tuner(cell).run(study).as_dict())
    with _study(root, column, for_tuning=False) as (study, given):
        for cell in cells:
            own = {"model.name": cell.model} | ({"model.l2": 80} if cell.row == PUBLISHED_EASE else {})
            if search := store.get(cell, "search"):
                own = search["settings"]
            if cell.row in TEXT_ROWS:
                own |= datasets.text_settings(root, column)
            (result,) = study.run({str(cell): resolve(given | own)}, accuracy_only=True)
            metrics = {name: [estimate.mean, estimate.margin] for name, estimate in result.metrics.items()}
            facts = {"users": study.facts.users, "cold_users": study.facts.cold_users}
            store.put(cell, "result", metrics | facts | {"fit_seconds": result.fit_seconds, "model": result.model})


def _tuner(cell: Cell) -> Tuner:
    is_large = cell.column in _LARGE
    if cell.model == "cosine":
        return Tuner({}, ["cosine"], space={"neighbours": [5, 10, 20, 50, 100, 200, 500]})
    if cell.model == "ease":
        return Tuner({}, ["ease"], space={"l2": [60, 200, 600] if is_large else [20, 60, 200, 600, 2000]})
    return Tuner({}, [cell.model], trials=8 if is_large else 14)


@contextmanager
def _study(root: Path, column: str, for_tuning: bool) -> Iterator[tuple[Study, dict[str, Any]]]:
    with tempfile.TemporaryDirectory() as scratch, closing(WorkFolder(current_session(), None)) as work_folder:
        data = datasets.load(root, column, for_tuning, Path(scratch))
        protocol = Protocol.of(split=data.split, k=datasets.K, sample=SAMPLE if for_tuning else None)
        with open_study(work_folder, data.events, resolve(data.given), protocol, data.held_out, for_tuning) as study:
            yield study, data.given
