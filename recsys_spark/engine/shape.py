"""The one shape of every model, and the tables that go in and come out.

    score(u, i) = Σ over j in history(u) of x[u, j] · weight[j, i]  +  Σ over r of f_r(u) · g_r(i)

Items are known by their index: their position when sorted by falling number of users, then by id.
So the tie rule is everywhere the same: the smaller index wins.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.errors import RefusedError

# One row per kept pair. `item` is j, the history item; `users` is how many have both. It is 0 for a pair that was
# not learnt from users, and so may always be shown, and NOBODY for one that was, although no user has both.
NOBODY = -1
WEIGHTS = pa.schema([("item", pa.int32()), ("candidate", pa.int32()), ("weight", pa.float32()), ("users", pa.int32())])
PERSONAL, FALLBACK = "personal", "fallback"


def lists_schema(user_type: pa.DataType, item_type: pa.DataType) -> pa.Schema:
    """One row per recommended item. `source` is `personal` when the user's history adds to the score."""
    return pa.schema(
        [
            ("user", user_type),
            ("rank", pa.int32()),
            ("item", item_type),
            ("score", pa.float32()),
            ("source", pa.string()),
        ]
    )


def similar_schema(item_type: pa.DataType) -> pa.Schema:
    """One row per item and similar item."""
    return pa.schema(
        [
            ("item", item_type),
            ("rank", pa.int32()),
            ("similar", item_type),
            ("score", pa.float32()),
            ("users", pa.int32()),
        ]
    )


@dataclass(frozen=True)
class Background:
    """The second sum: f(u) = `constants` + Σ over j of x[u, j] · `history`[j], and g(i) = `candidate`[i]."""

    constants: np.ndarray
    history: np.ndarray
    candidate: np.ndarray

    @staticmethod
    def none(keys: int, items: int) -> "Background":
        return Background(np.zeros(0), np.zeros((keys, 0)), np.zeros((items, 0)))

    @staticmethod
    def per_candidate(values: np.ndarray, keys: int) -> "Background":
        """The same term for every user."""
        return Background(np.ones(1), np.zeros((keys, 1)), values.astype(np.float64)[:, None])

    @staticmethod
    def per_pair(history: np.ndarray, candidate: np.ndarray) -> "Background":
        """Each history item j adds `history`[j] · `candidate`[i]."""
        return Background(np.zeros(history.shape[1]), history.astype(np.float64), candidate.astype(np.float64))

    @property
    def rank(self) -> int:
        return len(self.constants)

    def __add__(self, other: "Background") -> "Background":
        return Background(
            np.concatenate([self.constants, other.constants]),
            np.hstack([self.history, other.history]),
            np.hstack([self.candidate, other.candidate]),
        )

    def likely_order(self, eligible: np.ndarray) -> np.ndarray:
        """The eligible items, best first for a user with one average history item."""
        typical = self.constants + self.history.sum(axis=0) / max(len(self.history), 1)
        items = np.flatnonzero(eligible)
        return items[np.argsort(-(self.candidate[items] @ typical), kind="stable")]


@dataclass(frozen=True)
class Scores:
    """One instance of the formula. `keys` names the rows j of the `weights` table: items or segments."""

    keys: pa.Array
    weights: str
    background: Background


@dataclass(frozen=True)
class CandidateFilter:
    """Which items a list may hold. `category` is -1 for an item without one; `per_category` is 0 for no limit."""

    items: pa.Array
    eligible: np.ndarray
    category: np.ndarray
    per_category: int
    repeats: bool
    k: int

    @staticmethod
    def unrestricted(items: pa.Array, k: int) -> "CandidateFilter":
        return CandidateFilter(items, np.ones(len(items), bool), np.full(len(items), -1, np.int32), 0, False, k)


def require_finite(*arrays: np.ndarray) -> None:
    """Scoring would pass over a NaN in silence, and give lists that look sound."""
    if not all(np.isfinite(array).all() for array in arrays):
        raise RefusedError("The model holds values that are not finite. Try a stronger smoothing or penalty.")


def indices_of(ids: pa.Array | pa.ChunkedArray, dictionary: pa.Array) -> np.ndarray:
    """Each id's position in `dictionary`, or -1."""
    if len(ids) == 0:
        return np.zeros(0, np.int32)
    if isinstance(ids, pa.DictionaryArray):
        return np.append(indices_of(ids.dictionary, dictionary), np.int32(-1)).take(ids.indices.fill_null(-1))
    if ids.type != dictionary.type:
        common = pa.int64() if pa.types.is_integer(ids.type) and pa.types.is_integer(dictionary.type) else pa.string()
        ids, dictionary = ids.cast(common), dictionary.cast(common)
    if pa.types.is_integer(ids.type) and len(ids) > len(dictionary) // 16 > 0 and not ids.null_count:
        # Serial numbers can index an array, which is several times faster than hashing them.
        known, wanted = np.asarray(dictionary, np.int64), np.asarray(ids, np.int64)
        least, most = int(min(known.min(), wanted.min())), int(max(known.max(), wanted.max()))
        if most - least < 8 * len(known):
            positions = np.full(most - least + 1, -1, np.int32)
            positions[known - least] = np.arange(len(known), dtype=np.int32)
            return positions.take(wanted - least)
    return np.asarray(pc.index_in(ids, dictionary).fill_null(-1))


def list_starts(lists: pa.Array) -> np.ndarray:
    """Where each list begins among the flattened values, and where the last ends. Null lists are empty."""
    if isinstance(lists, pa.ChunkedArray) or lists.null_count or not len(lists):
        return np.concatenate([[0], np.cumsum(np.asarray(pc.list_value_length(lists).fill_null(0), np.int64))])
    offsets = np.asarray(lists.offsets, np.int64)
    return offsets - offsets[0]
