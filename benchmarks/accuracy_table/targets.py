"""The claims that the table must support, each as a measured figure against a bound."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from accuracy_table import datasets
from accuracy_table.cells import PUBLISHED_EASE, TEXT_ROWS, Cell, Store, all_cells

# Recall@20 on gowalla in the BARS benchmark (Zhu et al., arXiv:2205.09626), and EASE's NDCG@20.
EASE_RECALL, EASE_NDCG, LIGHTGCN, SIMPLEX = 0.1765, 0.1467, 0.1820, 0.1872


class NotRunError(Exception):
    """A target needs a cell that has no result."""


@dataclass(frozen=True)
class Target:
    """`measure` gives the figure, and the set on which it was found if it is the worst or best of several."""

    claim: str
    measure: Callable[[], tuple[float, str]]
    least: float
    most: float = float("inf")

    def verdict(self) -> tuple[str, str, str, str]:
        bound = f"≥ {self.least:g}" if self.most == float("inf") else f"{self.least:.4f} to {self.most:.4f}"
        try:
            figure, where = self.measure()
        except NotRunError:
            return "not run", self.claim, bound, ""
        verdict = "pass" if self.least <= figure <= self.most else "FAIL"
        return verdict, self.claim, bound, f"{figure:.4g}" + (f" ({where})" if where else "")


class Targets:
    def __init__(self, store: Store, root: Path) -> None:
        self._store, self._root = store, root

    def __iter__(self) -> Iterator[Target]:
        for metric, title, published in (("recall", "Recall", EASE_RECALL), ("ndcg", "NDCG", EASE_NDCG)):
            figure = partial(self._on_gowalla, PUBLISHED_EASE, metric)
            yield Target(
                f"ease l2=80 has the published {title} on gowalla", figure, published - 0.002, published + 0.002
            )
        yield self._worst("multinomial", "cosine tuned", 0.95)
        yield self._mean("multinomial", "cosine tuned", 1.15)
        yield self._mean("bernoulli", "cosine", 1)
        yield self._worst("sparse-ease", "ease tuned", 0.95)
        yield self._mean("sparse-ease tuned", "ease tuned", 1.02)
        yield Target("ease's fit time ÷ sparse-ease's, on gowalla", self._speed_up, 10)
        for row, rival, least in (
            ("sparse-ease", "EASE", EASE_RECALL),
            ("sparse-ease tuned", "LightGCN", LIGHTGCN),
            ("sparse-ease tuned", "SimpleX", SIMPLEX),
        ):
            yield Target(f"{row} has {rival}'s Recall on gowalla", partial(self._on_gowalla, row, "recall"), least)
        for column in datasets.TEMPORAL:
            for row in ("multinomial", "sparse-ease"):
                yield Target(f"{row} ÷ the better of cosine and popular, {column}", partial(self._lead, column, row), 1)
        for row in ("word2vec", "user-knn", *TEXT_ROWS):
            yield Target(f"{row} ÷ popular, on its best set", partial(self._best_over_popular, row), 1)
        for name in datasets.WITHHELD:
            yield Target(f"hybrid's Recall of withheld items ÷ chance, {name}", partial(self._over_chance, name), 5)
            yield Target(f"hybrid ÷ multinomial on the other items, {name}", partial(self._kept, name), 0.97)

    def _result(self, column: str, row: str) -> Any:
        # A search of ease on gowalla would take an hour, so its published setting stands in.
        row = PUBLISHED_EASE if (column, row) == ("gowalla", "ease tuned") else row
        if result := self._store.get(Cell(column, row)):
            return result
        raise NotRunError

    def _ratio(self, column: str, row: str, other: str) -> float:
        return self._result(column, row)["ndcg"][0] / self._result(column, other)["ndcg"][0]

    def _worst(self, row: str, other: str, least: float) -> Target:
        def measure() -> tuple[float, str]:
            return min((self._ratio(column, row, other), column) for column in datasets.MAIN)

        return Target(f"{row} ÷ {other}, on the worst of six sets", measure, least)

    def _mean(self, row: str, other: str, least: float) -> Target:
        def measure() -> tuple[float, str]:
            return fmean(self._ratio(column, row, other) for column in datasets.MAIN), ""

        return Target(f"{row} ÷ {other}, mean of six sets", measure, least)

    def _on_gowalla(self, row: str, metric: str) -> tuple[float, str]:
        return self._result("gowalla", row)[metric][0], ""

    def _speed_up(self) -> tuple[float, str]:
        dense, sparse = (self._result("gowalla", row)["fit_seconds"] for row in (PUBLISHED_EASE, "sparse-ease"))
        return dense / sparse, f"{dense:.0f} s and {sparse:.1f} s"

    def _lead(self, column: str, row: str) -> tuple[float, str]:
        return min((self._ratio(column, row, other), other) for other in ("cosine", "popular"))

    def _best_over_popular(self, row: str) -> tuple[float, str]:
        run = [cell.column for cell in all_cells() if cell.row == row and self._store.get(cell)]
        if ratios := [(self._ratio(column, row, "popular"), column) for column in run if column in datasets.COLUMNS]:
            return max(ratios)
        raise NotRunError

    def _over_chance(self, name: str) -> tuple[float, str]:
        recall = self._result(f"{name}/withheld", "hybrid")["recall"][0]
        return recall / datasets.random_recall(self._root / name), f"Recall {recall:.4f}"

    def _kept(self, name: str) -> tuple[float, str]:
        return self._ratio(f"{name}/warm", "hybrid", "multinomial"), ""
