"""A search of one model's settings: along one axis at a time from the best point so far, and then at random."""

from collections.abc import Callable, Hashable, Iterator
from itertools import cycle, islice
from random import Random

from recsys_spark.models.search_space import Axis, Point

_RANDOM_ROUND = 8
_RANDOM_ATTEMPTS = 2000


class SettingsSearch:
    """`identify` gives equal points one key, and None for a point that is no valid model."""

    def __init__(self, axes: list[Axis], identify: Callable[[Point], Hashable | None], seed: int) -> None:
        self._axes, self._identify, self._random = axes, identify, Random(seed)
        self._turns = cycle(axes)
        self._tried: set[Hashable | None] = {None}
        self._best: Point = {}
        self._best_score: float | None = None

    def propose(self, most: int) -> list[Point]:
        """Untried points, which can be measured together: first the defaults, and at the end none."""
        if self._best_score is None:
            return self._untried(iter([{}]), most)
        for line in islice(self._turns, len(self._axes)):
            if points := self._untried((self._best | change for change in line), most):
                return points
        return self._untried((self._anywhere() for _ in range(_RANDOM_ATTEMPTS)), min(most, _RANDOM_ROUND))

    def record(self, point: Point, score: float) -> None:
        if self._best_score is None or score > self._best_score:
            self._best, self._best_score = point, score

    def _anywhere(self) -> Point:
        """The best point, moved along about half the axes."""
        changes = [self._random.choice(line) for line in self._axes if self._random.random() < 0.5]
        return self._best | {name: value for change in changes for name, value in change.items()}

    def _untried(self, points: Iterator[Point], most: int) -> list[Point]:
        found: list[Point] = []
        for point in points:
            if len(found) == most:
                break
            if (key := self._identify(point)) not in self._tried:
                self._tried.add(key)
                found.append(point)
        return found
