"""Instants, as users give them and as they are stored: microseconds since 1970, in UTC."""

import re
from datetime import date, datetime, timedelta, timezone

from recsys_spark.errors import InputError

DAY = 86_400_000_000
# How far ahead of this machine's clock a time can be, through zones and dates that stand for a day's end.
CLOCK_SLACK = timedelta(days=2)
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


def to_micros(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1)


def from_micros(micros: int) -> datetime:
    return _EPOCH + timedelta(microseconds=micros)


def as_instant(given: datetime | date | str) -> datetime:
    """A time with no zone is UTC, and a date is the start of that day."""
    try:
        moment = (
            given
            if isinstance(given, datetime)
            else datetime.fromisoformat(re.sub("[zZ]$", "+00:00", str(given).strip()))
        )
    except ValueError:
        raise InputError(f"{given!r} is not a date such as 2026-03-01 or 2026-03-01T02:00:00Z") from None
    return moment.astimezone(timezone.utc) if moment.tzinfo else moment.replace(tzinfo=timezone.utc)


def as_cutoff(given: datetime | date | str | None) -> datetime | None:
    """A cut-off in the future is a slip, after which every true one would pass for a backfill."""
    cutoff = None if given is None else as_instant(given)
    if cutoff and cutoff > datetime.now(timezone.utc) + CLOCK_SLACK:
        raise InputError(
            f"The cut-off {cutoff:%Y-%m-%d} is in the future. Mend --as-of, or leave it out to use every event."
        )
    return cutoff
