"""The settings worth searching for each model. An axis is a list of alternatives, each of which sets a few settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from recsys_spark.models.base import Model

Point = dict[str, Any]
Axis = list[Point]


@dataclass(frozen=True)
class Times:
    """A multiple of what `auto` gives, which depends on the data and on the other settings."""

    factor: float


def axis(name: str, values: Sequence[Any]) -> Axis:
    return [{name: value} for value in values]


def multiples(name: str, *factors: float) -> Axis:
    return axis(name, ["auto" if factor == 1 else Times(factor) for factor in factors])


_DAMPING = axis("history_damping", (0.0, 0.5, 1.0))
_NEIGHBOURS = axis("neighbours", (20, 50, 100, 200, 500))
_BAYES = [
    multiples("smoothing", 1 / 16, 1 / 4, 1, 4, 16),
    axis("history_damping", (0.5, 0.75, 1.0)),
    axis("popularity_weight", (0.0, 0.003, 0.01, 0.03, 0.1)),
    axis("prior", ("empirical", "uniform", "empirical-count")),
    axis("neighbours", (50, 100, 200, 400)),
]
_SHRINK = axis("shrink", (0.0, 3.0, 10.0, 30.0, 100.0))
# Most useful first, since a search may run out of trials.
_SPACES: dict[str, list[Axis]] = {
    "multinomial": _BAYES,
    "basic-bayes": _BAYES,
    "bernoulli": [*_BAYES, axis("gamma", (0.1, 0.5, 1.0)), axis("log_odds", (False, True))],
    "cosine": [_NEIGHBOURS, _SHRINK, _DAMPING],
    "conditional": [_NEIGHBOURS, _SHRINK, _DAMPING],
    "heuristic": [
        axis("candidate_exponent", (0.0, 0.15, 0.3, 0.5, 0.7)),
        axis("history_exponent", (0.25, 0.5, 0.75, 1.0)),
        _NEIGHBOURS,
        _DAMPING,
        _SHRINK,
    ],
    "popular": [_DAMPING],
    "ease": [axis("l2", (20.0, 60.0, 200.0, 600.0, 2000.0)), _DAMPING],
    "sparse-ease": [
        # The best penalty moves with its exponent, and takes over the work of the rarity exponent.
        [
            {"l2_exponent": 0.0, "l2": "auto", "rarity_exponent": 0.1},
            {"l2_exponent": 0.5, "l2": Times(3), "rarity_exponent": 0.1},
            {"l2_exponent": 0.5, "l2": Times(5), "rarity_exponent": 0.0},
        ],
        axis("rarity_exponent", (0.0, 0.1, 0.2)),
        multiples("l2", 0.4, 1, 3, 5, 8),
        axis("history_damping", (0.25, 0.5, 0.75)),
        axis("neighbours", (75, 150, 300)),
    ],
}
# For the models that have no space of their own: whichever of these settings they have.
_GENERAL = [axis("content_weight", (0.25, 0.5, 1.0)), _NEIGHBOURS, axis("popularity_weight", (0.0, 0.01, 0.1))]


def space_of(kind: type[Model], fixed: Sequence[str], chosen: Mapping[str, Sequence[Any]] | None) -> list[Axis]:
    """The `chosen` values, or else the usual ones of the settings that are not `fixed`."""
    if chosen:
        return [axis(name, values) for name, values in chosen.items() if name in kind.model_fields]
    free = set(kind.model_fields) - set(fixed)
    usual = _SPACES.get(kind.model_fields["name"].default, _GENERAL)
    return [[{name: value for name, value in point.items() if name in free} for point in line] for line in usual]
