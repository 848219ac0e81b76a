"""Which column plays which role, from a header, the names that the user gave, and those of earlier nights."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from recsys_spark.errors import InputError, setting_line
from recsys_spark.inputs.usual_names import USUAL, USUAL_IN_A_LIST

IDS = ("user", "item")
OPTIONAL_ROLES = ("timestamp", "rating", "quantity", "refunded", "event", "basket", "segment")
ROLES = (*IDS, *OPTIONAL_ROLES)
# The positions of each role's columns. With several, the first that has a value counts; refunds are added up.
Chosen = dict[str, list[int]]
_MOST_NAMES_SHOWN = 30


@dataclass(frozen=True)
class Header:
    """A table's column names. A nested field is `parent.leaf`."""

    names: Sequence[str]
    parents: Mapping[int, str] = field(default_factory=dict)
    structs: Collection[int] = ()  # These hold fields, and no value of their own.
    listed: Collection[int] = ()  # These lie inside a list.

    def leaf(self, position: int) -> str:
        return self.names[position].removeprefix(f"{self.parents.get(position)}.")

    def ancestors(self, position: int) -> list[str]:
        """The names of the fields around this one, innermost first."""
        parent = self.parents.get(position)
        return [] if parent is None else [parent, *self.ancestors(list(self.names).index(parent))]

    def twins(self, positions: Sequence[int]) -> list[int]:
        """The other nested fields that end in the same name, as `properties.sku` and `properties.products.sku` do."""
        leaves = {self.leaf(position) for position in positions if position in self.parents}
        return [n for n in self.parents if n not in positions and n not in self.structs and self.leaf(n) in leaves]


@dataclass(frozen=True)
class ColumnFinder:
    """Finds `roles`: each by the names that the user gave or, if None, by the `remembered` or the usual ones."""

    roles: Mapping[str, tuple[str, ...] | None]
    setting: str
    is_log: bool = True
    remembered: Mapping[str, Sequence[str]] = field(default_factory=dict)
    partitions: tuple[str, ...] = ()  # The columns that a file's folders give it.

    @property
    def ids(self) -> list[str]:
        return [role for role in IDS if role in self.roles]

    def key(self, name: str) -> str:
        """How messages spell one of this input's settings."""
        return f"{self.setting}.{name}"

    def is_header(self, cells: Sequence[str]) -> bool:
        header = Header([*cells, *self.partitions])
        found = [self._known(role, header) or self._usual(role, header, {}) for role in self.ids]
        return all(found) and any(position < len(cells) for positions in found for position in positions)

    def choose(self, header: Header, where: str) -> Chosen:
        """The columns of each role that is present. The ids must be."""
        for role, given in self.roles.items():
            for name in given or ():
                if len(found := matching(name, header.names)) > 1:
                    twins = listed([header.names[position] for position in found])
                    raise InputError(f"{where}: the {role} column could be any of {twins}. Rename one of them.")
        chosen = {role: found for role in self.roles if (found := self._known(role, header))}
        for role, given in self.roles.items():
            if role not in chosen and given is None and (found := self._usual(role, header, chosen)):
                if len(found) > 1 and role != "refunded":
                    rivals = [header.names[position] for position in found]
                    # A shop's `item_id` often numbers the lines of its orders.
                    likeliest = [next((n for n in found if "product" in header.leaf(n).lower()), found[0])]
                    example = [header.names[n] for n in (*likeliest, *header.twins(likeliest))]
                    raise InputError(
                        f"{where}: the {role} column could be any of {listed(rivals)}. Choose one with "
                        f"{self.key(role)}, such as:"
                        + setting_line(self.key(role), example if len(example) > 1 else example[0])
                    )
                chosen[role] = self._beside_each_item(found, header, chosen)
            if role in self.ids and role not in chosen:
                raise self._missing(role, header, where)
        if len(self.ids) == 2 and set(chosen["user"]) & set(chosen["item"]):
            raise InputError(f"{self.key('user')} and {self.key('item')} name the same column.")
        return {role: chosen[role] for role in self.roles if role in chosen}

    def _known(self, role: str, header: Header) -> list[int]:
        for names in (self.roles[role] or (), self.remembered.get(role, ())):
            if found := [position for name in names for position in matching(name, header.names)[:1]]:
                return list(dict.fromkeys(found))
        return []

    def _usual(self, role: str, header: Header, chosen: Chosen) -> list[int]:
        """Fields beside and around the item come first, then whole names, then the ids' names at any depth."""
        if self.roles[role]:
            return []
        taken = {position for positions in chosen.values() for position in positions}
        free = [n for n in range(len(header.names)) if n not in taken and n not in header.structs]
        patterns = USUAL[role] + (() if self.is_log else ("id",))
        searches = []
        for item in chosen.get("item", []):
            for parent in header.ancestors(item):
                beside = {n: header.leaf(n) for n in free if header.parents.get(n) == parent}
                searches.append((beside, patterns + USUAL_IN_A_LIST.get(role, ()) * (item in header.listed)))
        searches.append(({n: header.names[n] for n in free if n not in header.listed or role == "item"}, patterns))
        if role in IDS and self.is_log:
            searches.append(({n: header.leaf(n) for n in free if n in header.parents}, patterns))
        for names, usual in searches:
            spelt = {position: bare(name) for position, name in names.items()}
            for pattern in usual:
                if found := [position for position, name in spelt.items() if re.fullmatch(pattern, name)]:
                    # Beside an `id`, a catalogue's `product` may well be a title, and its `sku` another kind of id.
                    is_sure = self.is_log or len(self.ids) > 1 or all(spelt[n].endswith("id") for n in found)
                    return found if is_sure else sorted(found + [n for n, name in spelt.items() if name == "id"])
        return []

    @staticmethod
    def _beside_each_item(found: list[int], header: Header, chosen: Chosen) -> list[int]:
        """Where the item has several paths, each has its own quantity or rating."""
        parents = {header.parents.get(item) for item in chosen.get("item", [])}
        return [*found, *(twin for twin in header.twins(found) if header.parents[twin] in parents)]

    def _missing(self, role: str, header: Header, where: str) -> InputError:
        if given := self.roles[role]:
            return InputError(f"{where}: {no_such_column(given[0], header.names, self.key(role))}")
        return InputError(
            f"{where}: no {role} column was recognised among {listed(header.names)}. Name it with {self.key(role)}; "
            f"for a text file with no header, name all its columns with {self.key('columns')}."
        )


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A name without its case, padding and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def bare(name: str) -> str:
    """As `plain`, and without a remark, as in `Quantity (pcs)` or `rating:float`."""
    return plain(re.sub(r"(?<=\w)\s*[(\[].*|:(token|float)(_seq)?$", "", name[:200]))


def matching(given: str, names: Sequence[str]) -> list[int]:
    """The positions of the names that are closest in spelling to `given`, if any is the same name."""
    for spell in (str.strip, plain):
        if found := [position for position, name in enumerate(names) if spell(name) == spell(given) != ""]:
            return found
    return [position for position, name in enumerate(names) if bare(name) == plain(given) != ""]


def position_of(name: str, names: Sequence[str], setting: str) -> int:
    found = matching(name, names)
    if not found:
        raise InputError(no_such_column(name, names, setting))
    if len(found) > 1:
        raise InputError(f"{setting} = {name!r} could be any of {listed([names[position] for position in found])}.")
    return found[0]


def made_unique(names: Sequence[str], taken: Sequence[str] = ()) -> list[str]:
    """Spark ignores case in names, and cannot select a column whose name occurs twice."""
    seen, unique = {name.lower() for name in taken}, []
    for position, name in enumerate(names, 1):
        candidate = name or f"column_{position}"
        while candidate.lower() in seen:
            candidate = f"{candidate}_{position}"
        seen.add(candidate.lower())
        unique.append(candidate)
    return unique


def no_such_column(given: str, names: Sequence[str], setting: str) -> str:
    spelt = {plain(name): name for name in names}
    nearest = difflib.get_close_matches(plain(given), spelt, n=1)
    hint = f" Did you mean {spelt[nearest[0]]!r}?" if nearest else ""
    return f"{setting} names the column {given!r}, but the columns are {listed(names)}.{hint}"


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(repr(name[:60]) for name in names[:_MOST_NAMES_SHOWN])
    return f"{shown} and more" if len(names) > _MOST_NAMES_SHOWN else shown
