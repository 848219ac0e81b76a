"""What an evaluation found, as plain values."""

from dataclasses import asdict, dataclass, field
from datetime import datetime
from math import sqrt
from typing import Any

ACCURACY = {
    "ndcg": "NDCG",
    "recall": "recall",
    "capped_recall": "capped recall",
    "precision": "precision",
    "map": "MAP",
    "mrr": "MRR",
    "hit_rate": "hit rate",
}
OF_ITEMS = {"novelty": "novelty", "popularity_bias": "popularity bias"}
TITLES = ACCURACY | {"coverage": "coverage"} | OF_ITEMS
_NORMAL_95 = 1.959964


@dataclass(frozen=True)
class Estimate:
    """`margin` is half the 95% confidence interval. It is None for one user, and for what is no mean over users."""

    mean: float
    margin: float | None = None

    def __str__(self) -> str:
        return f"{self.mean:.4f}" if self.margin is None else f"{self.mean:.4f} ± {self.margin:.4f}"


@dataclass(frozen=True)
class Sums:
    users: int = 0
    total: float = 0.0
    squares: float = 0.0

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.users + other.users, self.total + other.total, self.squares + other.squares)

    def over(self, users: int) -> Estimate:
        """The mean over `users` users, of whom those not summed have the value 0."""
        # Rounded, so that the order in which Spark added cannot break a tie between equal models.
        mean = round(self.total / max(users, 1), 12)
        if users < 2:
            return Estimate(mean)
        variance = max(self.squares - self.total**2 / users, 0) / (users - 1)
        return Estimate(mean, round(_NORMAL_95 * sqrt(variance / users), 9))


@dataclass(frozen=True)
class Result:
    """`metrics` is over all test users. `known` and `cold` divide its accuracy, and are empty if they have no user."""

    label: str
    model: dict[str, Any]
    metrics: dict[str, Estimate]
    known: dict[str, Estimate]
    cold: dict[str, Estimate]
    fit_seconds: float
    score_seconds: float
    popularity: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Facts:
    split: str
    cutoff: datetime | None
    k: int
    training_pairs: int
    items: int
    users: int
    cold_users: int
    pairs: int
    pairs_of_new_items: int
    repeats_left_out: int

    def __str__(self) -> str:
        when = f" at {self.cutoff:%Y-%m-%d %H:%M:%S} UTC" if self.cutoff else ""
        repeats = f" Left out: {self.repeats_left_out:,} pairs that the user already had." * bool(self.repeats_left_out)
        return (
            f"Split: {self.split}{when}. Trained on {self.training_pairs:,} pairs, with {self.items:,} items.\n"
            f"Tested lists of {self.k} for {self.users:,} users, of whom {self.cold_users:,} are cold, on "
            f"{self.pairs:,} pairs, of which {self.pairs_of_new_items:,} have an item new to training.{repeats}"
        )


@dataclass(frozen=True)
class Comparison:
    facts: Facts
    results: list[Result]

    def __getitem__(self, label: str) -> Result:
        return {result.label: result for result in self.results}[label]

    def as_dict(self) -> dict[str, Any]:
        """Ready for JSON."""
        described = asdict(self)
        described["facts"]["cutoff"] = self.facts.cutoff and self.facts.cutoff.isoformat()
        return described

    def rows(self) -> list[list[str]]:
        """A header, then a row for each metric, with a column for each model."""
        results = self.results
        rows = [["", *(result.label for result in results)]]
        rows += [[title, *(str(result.metrics[name]) for result in results)] for name, title in TITLES.items()]
        if 0 < self.facts.cold_users < self.facts.users:
            rows.append(["NDCG, known users", *(str(result.known["ndcg"]) for result in results)])
            rows.append(["NDCG, cold users", *(str(result.cold["ndcg"]) for result in results)])
        return [*rows, ["seconds to fit", *(f"{result.fit_seconds:.1f}" for result in results)]]
