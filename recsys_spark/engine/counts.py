"""Item counts, and the contract between a count model and the plans that count pairs for it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.storage import tables

if TYPE_CHECKING:
    from recsys_spark.spark.workspace import Workspace

# Sums over pairs are taken in whole steps of 1 / SUM_STEPS, so that their order cannot matter.
SUM_STEPS = 2.0**36
# Multiplying by this and subtracting drops a double's last 13 bits, so that ratios equal on paper tie.
TIE_SPLITTER = 2.0**13 + 1
_WEIGHT_BITS = 22

# (array namespace, pair count c, terms of the history item j, terms of the candidate i) -> value
PairFunction = Callable[[Any, Any, Any, Any], Any]


@dataclass(frozen=True)
class ItemCounts:
    """Per item, in index order. Damped counts are held in whole `unit`s, so that their sums are exact."""

    ids: pa.Array
    users: np.ndarray
    weighted_users: np.ndarray
    weighted_pairs: np.ndarray
    weight_by_length: np.ndarray
    weighted_total: int

    @cached_property
    def unit(self) -> float:
        """Damping moves weight between users and keeps the total."""
        return int(self.users.sum()) / max(int(self.weighted_users.sum()), 1)

    @cached_property
    def n(self) -> np.ndarray:
        return self.weighted_users * self.unit

    @cached_property
    def T(self) -> np.ndarray:
        return self.weighted_pairs * self.unit

    @property
    def U(self) -> float:
        return self.weighted_total * self.unit

    @property
    def M(self) -> int:
        return int(np.count_nonzero(self.users))

    @cached_property
    def floored_n(self) -> np.ndarray:
        """n, with half the smallest count for an item that has no users, so that its logarithm is finite."""
        used = self.users > 0
        return np.where(used, self.n, self.n[used].min() / 2 if used.any() else 1.0)

    @cached_property
    def q(self) -> np.ndarray:
        return self.floored_n / max(int(self.users.sum()), 1)


@dataclass(frozen=True)
class Ratio:
    """Ranks the candidates i of a history item j by (c + shift[j]) / (scale[i] + offset[j]).

    Kernels prune by this ratio, which costs no logarithm, and the model then weighs only the pairs that are kept.
    """

    scale: np.ndarray
    shift: np.ndarray | float = 0.0
    offset: np.ndarray | float = 0.0

    def arrays(self) -> dict[str, np.ndarray]:
        parts = {"scale": self.scale, "shift": self.shift, "offset": self.offset}
        return {f"ratio_{name}": np.zeros(len(self.scale)) + part for name, part in parts.items()}


@dataclass(frozen=True)
class PairFormula:
    """How to turn pair counts into a weights table. `weight` must run on numpy arrays and on Spark columns."""

    weight: PairFunction
    terms: Mapping[str, np.ndarray]
    ratio: Ratio
    neighbours: int | None
    positive_only: bool = False
    # Count only among the items with an index below this.
    first_items: int | None = None


class Terms:
    """Per-item terms as attributes, such as `j.n`, however they are fetched."""

    def __init__(self, fetch: Callable[[str], Any]) -> None:
        self._fetch = fetch

    @staticmethod
    def at(arrays: Mapping[str, np.ndarray], indices: Any) -> "Terms":
        positions = np.asarray(indices, np.intp)
        return Terms(lambda name: arrays[name].take(positions))

    def __getattr__(self, name: str) -> Any:
        self.__dict__[name] = self._fetch(name)
        return self.__dict__[name]


class Counter(ABC):
    """Counts a stored table of histories. `extra_ids` are items that belong in the dictionary even with no users."""

    # By the length of the counted history.
    users_by_length: np.ndarray

    def __init__(self, workspace: "Workspace", histories: str, extra_ids: pa.Array | None) -> None:
        self.workspace = workspace
        self.histories = histories
        self.item_type = tables.read_schema(histories).field("items").type.value_type
        self.extra_ids = pa.array([], self.item_type) if extra_ids is None else extra_ids.cast(self.item_type)
        self._item_counts: dict[float, ItemCounts] = {}

    @property
    def interactions(self) -> int:
        return int(self.users_by_length @ np.arange(len(self.users_by_length)))

    def item_counts(self, damping: float = 0.0) -> ItemCounts:
        if damping not in self._item_counts:
            by_length = self._weight_by_length(damping)
            total = int(by_length @ self.users_by_length)
            self._item_counts[damping] = ItemCounts(*self._count_items(by_length), by_length, total)
        return self._item_counts[damping]

    @abstractmethod
    def write_pairs(self, counts: ItemCounts, formula: PairFormula, path: str) -> None:
        """Write the weights of the pairs that the formula keeps."""

    @abstractmethod
    def sum_pairs(self, counts: ItemCounts, value: PairFunction, terms: Mapping[str, np.ndarray]) -> np.ndarray:
        """For each candidate, the sum of `value` over all the history items that it occurs with."""

    @abstractmethod
    def _count_items(self, weight_by_length: np.ndarray) -> tuple[pa.Array, np.ndarray, np.ndarray, np.ndarray]:
        """Ids, users, weighted users and weighted pairs, in index order."""

    def _weight_by_length(self, damping: float) -> np.ndarray:
        """h^-β in fixed point: precise for the longest history, yet with no sum past 63 bits."""
        lengths = np.arange(1, len(self.users_by_length), dtype=np.float64)
        wanted = _WEIGHT_BITS + int(np.ceil(damping * np.log2(lengths[-1]))) if damping else 0
        bits = min(wanted, 62 - self.interactions.bit_length())
        return np.concatenate([[0], np.maximum(np.rint(lengths**-damping * 2.0**bits), 1)]).astype(np.int64)


def with_extra_ids(ids: pa.Array, extra_ids: pa.Array) -> pa.Array:
    extra = pc.unique(extra_ids.drop_null())
    return pa.concat_arrays([ids, extra.filter(pc.invert(pc.is_in(extra, ids)))]) if len(extra) else ids


def index_order(ids: pa.Array, users: np.ndarray) -> np.ndarray:
    """Positions sorted by falling number of users, then by id."""
    keys = [("users", "descending"), ("id", "ascending")]
    return np.asarray(pc.sort_indices(pa.table({"users": users, "id": ids}), keys)).astype(np.int64)
