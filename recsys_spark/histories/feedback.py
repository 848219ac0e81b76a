"""Whether a user's events on an item amount to interest.

The rules are written once, over an array namespace `xp`, for numpy arrays and for Spark columns. Each event gives a few
numbers, these are summed or maximised over the pair, and the totals give the pair's outcome.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from enum import IntEnum
from typing import Any

from recsys_spark.errors import InputError, setting_line
from recsys_spark.histories.log import Log
from recsys_spark.histories.ratings import least_rating
from recsys_spark.histories.settings import FeedbackSettings, HistorySettings
from recsys_spark.inputs.columns import plain
from recsys_spark.inputs.event_types import Kind, kind_of
from recsys_spark.times import DAY, to_micros

# The time of something that did not happen, and that of an event which has none.
NEVER, NO_TIME = -(2**62), 1 - 2**62
# The numbers that are summed over a pair. Of the others, the largest is taken.
SUMMED = ("bought", "in_cart")
_ALL_OF_IT = 1e18
_MOST_TYPES_SHOWN = 12


class Outcome(IntEnum):
    LIKED = 0
    LOW_RATING = 1
    TAKEN_BACK = 2
    TOO_OLD = 3
    RARE_ITEM = 4


@dataclass(frozen=True)
class Feedback:
    """The settings, resolved for one log. Times are in microseconds."""

    kinds: Mapping[str, Kind]
    untyped: Kind
    weights: Mapping[str, float]  # Empty if all are 1.
    least_rating: float | None
    unrated: tuple[float, ...]
    subtracts_returns: bool
    window_start: int | None
    recent_since: int | None
    cutoff: int
    half_life: float | None
    notes: tuple[str, ...]

    @staticmethod
    def of(log: Log, feedback: FeedbackSettings, history: HistorySettings) -> "Feedback":
        _refuse_without_column(log, feedback)
        kinds = _kinds(log.event_types if log.has("event") else {}, feedback)
        chosen = {plain(name): weight for name, weight in feedback.events.items()}
        weights = {name: chosen.get(plain(name), 1.0) for name in kinds} if set(chosen.values()) - {0.0, 1.0} else {}
        least = least_rating(log.ratings, feedback) if log.has("rating") else None
        subtracts = feedback.subtract_returns and (log.has("quantity") or log.has("refunded"))
        window, since = history.window_days, log.recent_since(history.recent_days)
        start = log.cutoff("history.window_days") - timedelta(days=window) if window else None
        taking_back = [name for name, kind in kinds.items() if kind.takes_back]
        notes = {
            f"only these events count: {_some([name for name in chosen if chosen[name]])}": feedback.events,
            f"only the last {window or 0:g} days count": window,
            f"an item whose latest rating is below {least or 0:g} does not count": least is not None,
            "an item that was returned in full does not count": subtracts,
            f"these events take interest back: {_some(taking_back)}": taking_back,
        }
        return Feedback(
            kinds=kinds,
            untyped=Kind.IGNORED if feedback.events else Kind.PURCHASE,
            weights=weights,
            least_rating=least,
            unrated=feedback.unrated or (),
            subtracts_returns=subtracts,
            window_start=to_micros(start) if start else None,
            recent_since=to_micros(since) if since else None,
            cutoff=to_micros(log.cutoff("history.half_life_days")) if history.half_life_days else 0,
            half_life=history.half_life_days and history.half_life_days * DAY,
            notes=tuple(note for note, applies in notes.items() if applies),
        )

    @property
    def is_weighted(self) -> bool:
        return bool(self.weights or self.half_life)

    @property
    def takes_back(self) -> bool:
        return self.subtracts_returns or any(kind.takes_back for kind in self.kinds.values())

    def kind(self, xp: Any, event: Any) -> Any:
        """`event` has `kind` by its type, and `quantity` and `refunded`, which are 0 where they are missing."""
        if not self.subtracts_returns:
            return event.kind
        is_returned = (event.quantity < 0) | ((event.refunded > 0) & (event.refunded >= event.quantity))
        return xp.where(is_returned & (event.kind < int(Kind.REMOVAL)), int(Kind.REFUND), event.kind)

    def numbers(self, xp: Any, event: Any) -> dict[str, Any]:
        """What an event adds to its pair. It also has `time`, `weight`, `rating`, `is_rated` and `has_quantity`."""
        kind, time = event.kind, event.time

        def when(condition: Any) -> Any:
            return xp.where(condition, time, NEVER)

        def is_a(*kinds: Kind) -> Any:
            """The kinds must be consecutive."""
            return (kind >= int(kinds[0])) & (kind <= int(kinds[-1]))

        counts = kind < int(Kind.REMOVAL)
        if self.window_start is not None:
            counts = counts & ((time >= self.window_start) | (time == NO_TIME))
        numbers = {"last": when(counts)}
        if self.is_weighted:
            age = xp.where(time == NO_TIME, 0, xp.maximum(self.cutoff - time, 0))
            weight = event.weight * xp.power(0.5, age / self.half_life) if self.half_life else event.weight
            numbers["weight"] = xp.where(counts, weight, 0.0)
        if self.least_rating is not None:
            numbers["rated_well"] = when(event.is_rated & (event.rating >= self.least_rating))
            numbers["rated_badly"] = when(event.is_rated & (event.rating < self.least_rating))
        if not self.takes_back:
            return numbers

        net = event.quantity - event.refunded if self.subtracts_returns else event.quantity
        undone = xp.where(event.has_quantity, -xp.abs(net), -_ALL_OF_IT)
        # A view or a checkout step can carry a quantity too, and buys nothing.
        names_purchases = Kind.PURCHASE in self.kinds.values()
        buys = is_a(Kind.PURCHASE) if names_purchases else is_a(Kind.OTHER, Kind.PURCHASE)
        numbers["bought"] = xp.where(is_a(Kind.REFUND), undone, xp.where(buys, net, 0.0))
        numbers["refunded"] = when(is_a(Kind.REFUND))
        numbers["bought_last"] = when(buys & ((net > 0) | ~event.has_quantity))
        if Kind.REMOVAL in self.kinds.values():
            numbers["in_cart"] = xp.where(is_a(Kind.REMOVAL), undone, xp.where(is_a(Kind.ADD), net, 0.0))
            numbers["removed"], numbers["purchased"] = when(is_a(Kind.REMOVAL)), when(is_a(Kind.PURCHASE))
        if {Kind.REMOVAL, Kind.DISLIKE} & set(self.kinds.values()):
            numbers["disliked"], numbers["chosen"] = when(is_a(Kind.DISLIKE)), when(is_a(Kind.ADD, Kind.PURCHASE))
        return numbers

    def outcome(self, xp: Any, pair: Mapping[str, Any]) -> Any:
        """From the totals of `numbers`. What was chosen again afterwards is not taken back; with a tie, it is."""

        def stands(name: str, against: str) -> Any:
            return (pair[name] > NEVER) & (pair[name] >= pair[against])

        outcome = xp.where(pair["last"] > NEVER, int(Outcome.LIKED), int(Outcome.TOO_OLD))
        if self.takes_back:
            taken_back = stands("refunded", "bought_last") & (pair["bought"] <= 1e-9)
            if "removed" in pair:
                # Shops empty the cart at checkout, which undoes no purchase.
                is_removed = stands("removed", "chosen") & (pair["in_cart"] <= 1e-9) & (pair["purchased"] == NEVER)
                taken_back = taken_back | is_removed
            if "disliked" in pair:
                taken_back = taken_back | stands("disliked", "chosen")
            outcome = xp.where(taken_back, int(Outcome.TAKEN_BACK), outcome)
        if self.least_rating is not None:
            outcome = xp.where(pair["rated_badly"] > pair["rated_well"], int(Outcome.LOW_RATING), outcome)
        return outcome

    def is_recent(self, last: Any) -> Any:
        """From the total `last`. An event with no time is always recent."""
        return (last == NO_TIME) | (last >= (NO_TIME if self.recent_since is None else self.recent_since))


def check_event_names(types: Mapping[str, int], feedback: FeedbackSettings) -> None:
    """Stop if the settings name a type that the log lacks, and ignore one that it has: one may be the other."""
    spelt, kinds = {plain(name) for name in types}, _kinds(types, feedback)
    lacking = [name for name, weight in feedback.events.items() if weight and plain(name) not in spelt]
    named = {plain(name) for name in feedback.events}
    left_out = [
        name for name in sorted(types, key=lambda name: -types[name]) if not kinds[name] and plain(name) not in named
    ]
    if lacking and left_out:
        mended = {name: weight for name, weight in feedback.events.items() if name not in lacking}
        for name in left_out[:_MOST_TYPES_SHOWN]:
            alike = [other for other in lacking if kind_of(other) == kind_of(name) or len(left_out) == 1]
            mended[name] = feedback.events[alike[0]] if alike else 0
        raise InputError(
            f"feedback.events names {_some(lacking)}, which the log lacks, and leaves out "
            f"{_some([f'{name} ({types[name]:,} rows)' for name in left_out])}. Give each of the log's types a weight, "
            f"with 0 for those to ignore:{setting_line('feedback.events', mended)}"
        )


def _kinds(types: Mapping[str, int], feedback: FeedbackSettings) -> dict[str, Kind]:
    chosen = {plain(name): weight for name, weight in feedback.events.items()}

    def kind(name: str) -> Kind:
        usual = kind_of(name)
        if plain(name) in chosen:
            return Kind.IGNORED if not chosen[plain(name)] else Kind.OTHER if usual.takes_back else usual
        if feedback.negative_events is None and usual.takes_back:
            return usual
        if plain(name) in map(plain, feedback.negative_events or ()):
            return usual if usual.takes_back else Kind.REFUND
        return Kind.IGNORED if chosen else Kind.OTHER if usual.takes_back else usual

    return {name: kind(name) for name in sorted(types)}


def _refuse_without_column(log: Log, feedback: FeedbackSettings) -> None:
    needs = {
        "events": (feedback.events, "event"),
        "min_rating": (not isinstance(feedback.min_rating, str), "rating"),
    }
    for name, (is_set, role) in needs.items():
        if is_set and not log.has(role):
            raise InputError(f"feedback.{name} needs the {role} column, and the log has none. Name it in input.{role}.")


def _some(names: list[str]) -> str:
    return ", ".join(names[:_MOST_TYPES_SHOWN]) + (" and more" if len(names) > _MOST_TYPES_SHOWN else "")
