"""How popular the items in lists are, by their number of users in training."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from recsys_spark.engine.shape import indices_of

# Each band ends at this share of the items that have users, most popular first.
_ENDS = {"top 1%": 0.01, "1–10%": 0.1, "10–50%": 0.5, "bottom half": 1.0}
NEW = "new"
BANDS = [*_ENDS, NEW]
_HEAD_BANDS = 2


@dataclass(frozen=True)
class Popularity:
    """`ids` are in index order, so the most popular come first."""

    ids: pa.Array
    users: np.ndarray
    all_users: int

    @cached_property
    def bands(self) -> np.ndarray:
        ends = np.ceil(np.count_nonzero(self.users) * np.array(list(_ENDS.values())))
        return np.searchsorted(ends, np.arange(len(self.ids)), side="right")

    def traits(self) -> pa.Table:
        """Per item, the values whose means over a list are its novelty and its popularity bias."""
        novelty = np.log2(self.all_users / np.maximum(self.users, 1))
        return pa.table({"item": self.ids, "novelty": novelty, "popularity_bias": 1.0 * (self.bands < _HEAD_BANDS)})

    def by_band(self, items: pa.Array | pa.ChunkedArray, times: np.ndarray | None = None) -> np.ndarray:
        """How many of `items`, each taken `times` times, lie in each of `BANDS`."""
        bands = np.append(self.bands, BANDS.index(NEW))[indices_of(items, self.ids)]
        return np.bincount(bands, times, minlength=len(BANDS))

    def coverage(self, distinct_items: pa.Array | pa.ChunkedArray) -> float:
        return int(np.count_nonzero(indices_of(distinct_items, self.ids) >= 0)) / len(self.ids)


def shares(by_band: np.ndarray) -> dict[str, float]:
    return dict(zip(BANDS, (by_band / max(by_band.sum(), 1)).tolist(), strict=True))
