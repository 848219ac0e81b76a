"""Which column plays which role, from a header and the names that the user gave."""

import difflib
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from recsys_spark.errors import InputError

_ID = "(id|no|nr|num|number|code|key|uuid)?"
_OCCASION = "(event|order|invoice|purchase|transaction|interaction|click|view|visit|rating|review|sale|unix|unixreview)"
# The usual names of each role, as `plain` spells them. A later pattern counts only when no earlier one matches.
_USUAL = {
    "user": (
        f"(user|customer|cust|visitor|client|member|shopper|buyer|reviewer){_ID}|uid",
        "username|accountid|profileid|personid|userpseudoid",
    ),
    "item": (
        f"(item|product|article|movie|book|sku){_ID}|stockcode|productsku|itemsku|asin|isbn|iid",
        "(track|song|video|content|game|listing|business|artist|variant)id",
    ),
    "timestamp": (
        f"{_OCCASION}?(timestamp|datetime|ts)(utc|ms)?|{_OCCASION}time|unixtime|epoch",
        f"{_OCCASION}date|(created|occurred|ordered|purchased|clicked|viewed|rated)(at|on)|date|time",
        "day|dt",
    ),
    "rating": ("(book|movie|star|user)?rating|stars",),
    "quantity": ("(order|item)?(quantity|qty)(ordered)?",),
    "event": ("(event|action|behaviou?r|interaction)(type)?|eventname",),
}
_MOST_NAMES_SHOWN = 30


@dataclass(frozen=True)
class Wanted:
    """The roles to find: each with the name that the user gave, or None to go by the usual names."""

    roles: Mapping[str, str | None]
    setting: str
    is_log: bool = True

    @property
    def ids(self) -> list[str]:
        return [role for role in ("user", "item") if role in self.roles]

    def key(self, name: str) -> str:
        """How messages spell one of this input's settings."""
        return f"{self.setting}.{name}"

    def is_header(self, cells: Sequence[str]) -> bool:
        return all(self._candidates(role, cells) for role in self.ids)

    def choose(self, names: Sequence[str], where: str) -> dict[str, int]:
        """The position of each role that is present. Ids and named columns must be."""
        chosen: dict[str, int] = {}
        for role in sorted(self.roles, key=lambda role: self.roles[role] is None):
            given, found = self.roles[role], self._candidates(role, names)
            if given is None:
                found = [position for position in found if position not in chosen.values()]
            if len(found) > 1:
                rivals = ", ".join(repr(names[position]) for position in found)
                remedy = "Rename one of them." if given else f"Choose one with {self.key(role)}."
                raise InputError(f"{where}: the {role} column could be any of {rivals}. {remedy}")
            if found:
                chosen[role] = found[0]
            elif given:
                raise InputError(f"{where}: {_no_such_column(given, names, self.key(role))}")
            elif role in self.ids:
                raise InputError(
                    f"{where}: no {role} column was recognised among {_listed(names)}. Name it with {self.key(role)}; "
                    f"for a text file with no header, name all its columns with {self.key('columns')}."
                )
        if len(self.ids) == 2 and chosen["user"] == chosen["item"]:
            raise InputError(f"{self.key('user')} and {self.key('item')} name the same column.")
        return {role: chosen[role] for role in self.roles if role in chosen}

    def _candidates(self, role: str, names: Sequence[str]) -> list[int]:
        if given := self.roles[role]:
            return _matches(given, names)
        # A remark in brackets, as in "Quantity (pcs)", does not change what a column is.
        spelt = [plain(re.sub(r"(?<=\w)\s*[(\[].*", "", name)) for name in names]
        for pattern in _USUAL[role] + (() if self.is_log else ("id",)):
            if found := [position for position, name in enumerate(spelt) if re.fullmatch(pattern, name)]:
                # Beside an `id`, a catalogue's `product` may well be a title, and its `sku` another kind of id.
                is_sure = self.is_log or len(self.ids) > 1 or all(spelt[n].endswith("id") for n in found)
                return found if is_sure else sorted(found + [n for n, name in enumerate(spelt) if name == "id"])
        return []


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A name without its case, padding and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def position_of(name: str, names: Sequence[str], setting: str) -> int:
    found = _matches(name, names)
    if not found:
        raise InputError(_no_such_column(name, names, setting))
    if len(found) > 1:
        raise InputError(f"{setting} = {name!r} could be any of {_listed([names[position] for position in found])}.")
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


def _matches(given: str, names: Sequence[str]) -> list[int]:
    exact = [position for position, name in enumerate(names) if name.strip() == given.strip()]
    return exact or [position for position, name in enumerate(names) if plain(name) == plain(given) != ""]


def _no_such_column(given: str, names: Sequence[str], setting: str) -> str:
    spelt = {plain(name): name for name in names}
    nearest = difflib.get_close_matches(plain(given), spelt, n=1)
    hint = f" Did you mean {spelt[nearest[0]]!r}?" if nearest else ""
    return f"{setting} names the column {given!r}, but the columns are {_listed(names)}.{hint}"


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(repr(name[:60]) for name in names[:_MOST_NAMES_SHOWN])
    return f"{shown} and more" if len(names) > _MOST_NAMES_SHOWN else shown
