"""Tonight's rows, beside those of recent days. Totals over the whole log would hide a broken night."""

from collections.abc import Sequence
from datetime import datetime
from statistics import median

from recsys_spark.inputs.profile import Profile, Tally
from recsys_spark.times import DAY, to_micros
from recsys_spark.warehouse.ledger import Arrival, Ledger
from recsys_spark.warehouse.records import Night

_RECENT = 28
_ENOUGH_DAYS = 4
_FEW = 3


def record_arrival(ledger: Ledger, sources: Sequence[int], added: Profile, is_correction: bool) -> None:
    """A correction is no night of its own, but it does end the judging of the rows that it mended."""
    whole, numbers = added.whole, {content.number for content in ledger.contents.values()}
    if not whole.rows or (is_correction and not added.days):
        ledger.arrivals = [one for one in ledger.arrivals if not is_correction or numbers.issuperset(one.sources)]
        return
    # The last day with a real share of the rows, so that a stray date does not stand for the night.
    fullest = max((tally.rows for tally in added.days.values()), default=0)
    day = max((day for day, tally in added.days.items() if 10 * tally.rows >= fullest), default=None)
    arrival = Arrival(
        number=max(sources), sources=list(sources), rows=whole.rows, kept=whole.kept, rejected=whole.rejected, day=day
    )
    ledger.arrivals = [*ledger.arrivals[-_RECENT:], arrival]


def latest_night(ledger: Ledger, profile: Profile, as_of: datetime | None) -> Night | None:
    """The rows that arrived last, unless they have been withdrawn or lie after the cut-off."""
    if not ledger.arrivals:
        return None
    *earlier, night = ledger.arrivals
    is_later = night.day is not None and as_of is not None and night.day * DAY >= to_micros(as_of)
    if is_later or profile.sources.keys().isdisjoint(night.sources):
        return None
    nightly = median(one.rows for one in earlier) if len(earlier) >= _ENOUGH_DAYS else None
    size, usual = night.rows, nightly
    recent = Tally.total(Tally(kept=one.kept, rejected=one.rejected) for one in earlier)
    if night.day is not None:
        days = sorted(day for day in profile.days if day < night.day)[-_RECENT:]
        size = max(size, profile.days[night.day].rows if night.day in profile.days else 0)
        usual = _usual_day(profile, days, night.day)
        recent = Tally.total(profile.days[day] for day in days) if days else recent
        end = profile.end()
        is_stray = end is not None and night.kept and night.day > to_micros(end) // DAY and night.rows <= _FEW
        # Runs through the day each bring a part of it, of any size.
        if is_stray or (usual and nightly and 2 * nightly < usual):
            usual = None
    shares = {reason: count / recent.rows for reason, count in recent.rejected.items()} if recent.rows else None
    return Night(
        number=night.number,
        rows=night.rows,
        kept=night.kept,
        rejected=night.rejected,
        size=size,
        usual_rows=usual and round(usual),
        usual_rejected=shares,
    )


def _usual_day(profile: Profile, days: Sequence[int], tonight: int) -> float | None:
    """The median day or, if it is smaller, the median of this day of the week."""
    if len(days) < _ENOUGH_DAYS:
        return None
    alike = [day for day in days if (tonight - day) % 7 == 0]
    return min(median(profile.days[day].rows for day in some) for some in (days, alike) if some)
