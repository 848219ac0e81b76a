"""Signs of trouble upstream, from a run beside the published one. A person can overrule these."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from recsys_spark.settings.publishing import GateSettings
from recsys_spark.warehouse.records import Night, Run, State

# How far below the usual a figure is worth a warning.
_DOUBTFUL_SIZE, _DOUBTFUL_KEPT, _DOUBTFUL_ITEMS, _DOUBTFUL_OVERLAP = 0.3, 0.4, 0.8, 0.25
# Fewer rows than these vary too much to be judged.
_LEAST_USUAL_ROWS, _LEAST_ROWS = 200, 20


@dataclass(frozen=True)
class Sign:
    text: str
    is_clear: bool


def is_backfill(run: Run, state: State) -> bool:
    published = state.find(state.published)
    if not published or not (run.as_of or run.started < published.started):
        # A later run with no cut-off of its own has all the rows there are, even if the newest have been withdrawn.
        return False
    return (run.as_of or run.cutoff) < published.cutoff


def signs(run: Run, state: State) -> list[Sign]:
    gate, published = GateSettings(**run.settings["gate"]), state.find(state.published)
    found = list(_dead_feed(run, gate))
    if published and not is_backfill(run, state):
        if run.tonight and (not published.tonight or published.tonight.number < run.tonight.number):
            found += _broken_night(run.tonight, gate)
        found += _shrunken_lists(run, published, gate)
    return found + list(_idle_rules(run, published))


def _dead_feed(run: Run, gate: GateSettings) -> Iterator[Sign]:
    if (
        run.as_of
        and run.newest_event
        and (age := (run.as_of - run.newest_event) / timedelta(days=1)) > gate.max_feed_age_days
    ):
        yield Sign(
            f"the newest event, at {run.newest_event:%Y-%m-%d %H:%M}, is {age:.1f} days before --as-of, so the feed "
            f"looks dead (gate.max_feed_age_days is {gate.max_feed_age_days:g})",
            is_clear=True,
        )


def _broken_night(night: Night, gate: GateSettings) -> Iterator[Sign]:
    if night.usual_rejected is not None and night.rows >= max(_LEAST_ROWS, night.size / 10):
        usual, share = 1 - sum(night.usual_rejected.values()), night.kept / night.rows
        if share < max(_DOUBTFUL_KEPT, gate.min_night_kept) * usual:
            reason = max(night.rejected, key=night.rejected.__getitem__)
            yield Sign(
                f"{night.kept:,} of tonight's {night.rows:,} rows were kept, where {usual:.0%} usually are; "
                f"{night.rejected[reason]:,} were rejected as {reason} (gate.min_night_kept is "
                f"{gate.min_night_kept:g})",
                is_clear=share < gate.min_night_kept * usual,
            )
    if night.usual_rows and night.size < max(_DOUBTFUL_SIZE, gate.min_night_size) * night.usual_rows:
        yield Sign(
            f"tonight has {night.rows:,} rows, where a usual day has {night.usual_rows:,} "
            f"(gate.min_night_size is {gate.min_night_size:g})",
            is_clear=night.usual_rows >= _LEAST_USUAL_ROWS and night.size < gate.min_night_size * night.usual_rows,
        )


def _shrunken_lists(run: Run, published: Run, gate: GateSettings) -> Iterator[Sign]:
    if not (run.facts and published.facts):
        return
    for what, now, before, setting in (
        ("users", run.facts.users, published.facts.users, "max_user_loss"),
        ("distinct items", run.facts.items, published.facts.items, "max_coverage_loss"),
    ):
        if now < before * (1 - getattr(gate, setting)):
            yield Sign(
                f"its lists have {now:,} {what}, and the published ones {before:,} (gate.{setting} is "
                f"{getattr(gate, setting):g})",
                is_clear=True,
            )
    catalogue, earlier_catalogue = [
        one.rule_sizes["items.path"].listed if "items.path" in one.rule_sizes else None for one in (run, published)
    ]
    # With another rule, fewer items are what was asked for.
    is_same_rule = all(
        run.settings["rules"][name] == published.settings["rules"][name] for name in ("where", "active_days")
    )
    is_same_rule &= all(
        bool(run.settings["rules"][name]) == bool(published.settings["rules"][name]) for name in ("allow", "block")
    )
    for what, size, earlier, is_unasked in (
        ("the catalogue has", catalogue, earlier_catalogue, True),
        ("the rules leave", run.eligible_items, published.eligible_items, is_same_rule),
    ):
        if size is not None and earlier and size < earlier * max(_DOUBTFUL_ITEMS, 1 - gate.max_coverage_loss):
            yield Sign(
                f"{what} {size:,} items, against {earlier:,} in the published run (gate.max_coverage_loss is "
                f"{gate.max_coverage_loss:g})",
                is_clear=is_unasked and size < earlier * (1 - gate.max_coverage_loss),
            )
    if run.facts.overlap is not None and run.facts.overlap < _DOUBTFUL_OVERLAP:
        yield Sign(f"the lists keep only {run.facts.overlap:.0%} of the published ones' items", is_clear=False)


def _idle_rules(run: Run, published: Run | None) -> Iterator[Sign]:
    """A list that withholds nothing lets through just what it was there to stop."""
    for setting in ("rules.block", "rules.exclusions"):
        size, earlier = run.rule_sizes.get(setting), published.rule_sizes.get(setting) if published else None
        was_set = published is not None and bool(published.settings["rules"][setting.partition(".")[2]])
        if size is None:
            if was_set:
                yield Sign(f"{setting} is not set, and it was for the published run", is_clear=False)
        elif size.listed and not size.matched:
            yield Sign(
                f"none of the {size.listed:,} rows of {setting} matches an id in the log", is_clear=size != earlier
            )
        elif not size.listed and was_set and (earlier is None or earlier.listed):
            yield Sign(f"{setting} is empty, and it was not for the published run", is_clear=earlier is not None)
        elif earlier and 2 * size.listed < earlier.listed:
            yield Sign(
                f"{setting} has {size.listed:,} rows, against {earlier.listed:,} in the published run", is_clear=False
            )
