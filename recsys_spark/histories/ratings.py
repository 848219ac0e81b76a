"""The scale of a log's ratings, read from their bulk, so that no stray value can move it."""

from collections.abc import Mapping

import numpy as np

from recsys_spark.errors import InputError, setting_line
from recsys_spark.histories.settings import FeedbackSettings

# The rows of each rating.
Ratings = Mapping[float, int]
# The lowest and highest rating: from 0, or for thumbs and the like, from minus the highest.
Scale = tuple[float, float]

# For the top of each scale, the least rating outside its lower half.
_MIDDLES = {1: 0.5, 5: 2.75, 10: 5.5, 20: 10, 100: 50}
_STRAY_SHARE = 0.005
_ENOUGH = 10
_ENOUGH_FOR_A_NIGHT = 50


def least_rating(ratings: Ratings, feedback: FeedbackSettings) -> float | None:
    """The least latest rating that counts as interest, or None if all do."""
    if feedback.min_rating != "auto":
        return None if feedback.min_rating == "none" else feedback.min_rating
    rated = _rated(ratings, feedback)
    if len(rated) < 2:
        return None
    bottom, top = _scale(rated)
    return 0.0 if bottom < 0 else _MIDDLES[int(top)]


def settle_scale(ratings: Ratings, new: Ratings, feedback: FeedbackSettings, earlier: Scale | None) -> Scale | None:
    """The scale of `ratings`, of which `new` arrived tonight. Stops if it is a guess, or is not `earlier`."""
    rated, tonight = _rated(ratings, feedback), _rated(new, feedback)
    if feedback.min_rating != "auto" or len(rated) < 2:
        return None
    if feedback.unrated is None:
        _refuse_unrated(rated)
    scale = _scale(rated)
    found = {"The ratings now run": rated}
    if sum(tonight.values()) >= _ENOUGH_FOR_A_NIGHT and len(tonight) > 1 and scale[0] == 0:
        found["The new ratings run"] = tonight
    for which, part in found.items():
        if earlier and _scale(part) != earlier:
            raise InputError(
                f"{which} from {_bulk(part)[0]:g} to {_bulk(part)[1]:g}, and the earlier ones were read on a scale up "
                f"to {earlier[1]:g}. Mend the input, or say which rating counts as interest, such as:"
                + setting_line("feedback.min_rating", 0 if earlier[0] < 0 else _MIDDLES[int(earlier[1])])
            )
    _refuse_counts(rated, scale)
    return scale


def _rated(ratings: Ratings, feedback: FeedbackSettings) -> dict[float, int]:
    return {rating: rows for rating, rows in sorted(ratings.items()) if rating not in (feedback.unrated or ())}


def _strays(rated: Ratings) -> int:
    total = sum(rated.values())
    return max(int(total * _STRAY_SHARE), 1) if total >= _ENOUGH else 0


def _bulk(rated: Ratings) -> tuple[float, float]:
    values, through = list(rated), np.cumsum(list(rated.values()))
    low, high = np.searchsorted(through, [_strays(rated) + 1, through[-1] - _strays(rated)])
    return values[low], values[high]


def _scale(rated: Ratings) -> Scale:
    low, high = _bulk(rated)
    top = next((top for top in _MIDDLES if max(high, -low) <= top), None)
    if top is None:
        raise InputError(
            f"Ratings run from {low:g} to {high:g}, which is no known scale. Set feedback.min_rating to the least that "
            f"counts as interest. If they are counts, such as plays:{setting_line('feedback.min_rating', 'none')}"
        )
    return (-top if low < 0 else 0, top)


def _refuse_unrated(rated: Ratings) -> None:
    """0 or −1, where it stands apart from the scale and is commoner than the real ratings beside it."""
    low, high = _bulk(rated)
    if high <= 1 or low not in (0, -1) or (low == -1 and (high <= 2 or any(-1 < rating < 0 for rating in rated))):
        return
    lowest_real = sum(rows for rating, rows in rated.items() if 0 < rating <= max(high / 5, 1))
    marks = [mark for mark in (-1, 0) if rated.get(mark, 0) > max(_strays(rated), 2 * lowest_real * (mark == 0))]
    if marks:
        rows, total = sum(rated[mark] for mark in marks), sum(rated.values())
        raise InputError(
            f"{rows:,} of {total:,} ratings are {' or '.join(map(str, marks))}, on a scale up to {high:g}. That looks "
            "like a mark for no rating, and would be read as a dislike. If they are real ratings, set feedback.unrated "
            f"= []. To count them as interest with no rating:{setting_line('feedback.unrated', marks)}"
        )


def _refuse_counts(rated: Ratings, scale: Scale) -> None:
    """People rate most things well. Counts of views or plays crowd at the bottom."""
    bottom, top = scale
    total, lowest = sum(rated.values()), min(rated)
    if bottom < 0 or top == 1 or total < _ENOUGH:
        return
    dropped = sum(rows for rating, rows in rated.items() if rating < _MIDDLES[int(top)])
    has_a_tail = max(rated) != top or rated[lowest] == max(rated.values())
    if dropped >= (0.6 if has_a_tail else 0.8) * total:
        raise InputError(
            f"Read as ratings up to {top:g}, {dropped:,} of {total:,} would be dislikes. They run from {lowest:g} to "
            f"{max(rated):g}, and look like counts. If they are ratings, set feedback.min_rating = "
            f"{_MIDDLES[int(top)]:g}. To count them all as interest:{setting_line('feedback.min_rating', 'none')}"
        )
