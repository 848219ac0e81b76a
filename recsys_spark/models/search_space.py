"""The settings that `tune` searches. An axis is a list of alternatives, each of which sets a few settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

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


DAMPING = axis("history_damping", (0.0, 0.5, 1.0))
NEIGHBOURS = axis("neighbours", (20, 50, 100, 200, 500))
# For a model with no space of its own: whichever of these settings it has.
GENERAL = [axis("content_weight", (0.25, 0.5, 1.0)), NEIGHBOURS, axis("popularity_weight", (0.0, 0.01, 0.1))]
