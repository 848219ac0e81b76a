"""Where the marks of a line chart go. The report's template draws them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil, floor, log10

from recsys_spark.evaluation.results import Estimate

LEFT, RIGHT, TOP, BOTTOM = 64, 690, 14, 236


@dataclass(frozen=True)
class Mark:
    x: float
    y: float
    low: float
    high: float
    text: str


@dataclass(frozen=True)
class LineChart:
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: dict[str, list[Mark]]


def line_chart(labels: Sequence[str], series: Mapping[str, Sequence[Estimate]]) -> LineChart:
    """Evenly spaced steps, and an axis just wide enough for the confidence intervals."""
    ends = [point.mean + side * (point.margin or 0) for line in series.values() for point in line for side in (-1, 1)]
    ticks = _round_ticks(max(min(ends), 0), max(ends))

    def x(step: int) -> float:
        return round(LEFT + (RIGHT - LEFT) * (step + 0.5) / len(labels), 1)

    def y(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (max(value, 0) - ticks[0]) / (ticks[-1] - ticks[0]), 1)

    def mark(step: int, point: Estimate) -> Mark:
        margin = point.margin or 0
        return Mark(x(step), y(point.mean), y(point.mean - margin), y(point.mean + margin), str(point))

    return LineChart(
        [(x(step), label) for step, label in enumerate(labels)],
        [(y(tick), f"{tick:.4g}") for tick in ticks],
        {name: [mark(step, point) for step, point in enumerate(line)] for name, line in series.items()},
    )


def _round_ticks(lowest: float, highest: float) -> list[float]:
    span = max(highest - lowest, 0.001)
    unit = 10.0 ** floor(log10(span / 5))
    step = next(size * unit for size in (1, 2, 5, 10) if size * unit >= span / 5)
    return [number * step for number in range(floor(lowest / step), ceil((lowest + span) / step) + 1)]
