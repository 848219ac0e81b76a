"""The checks that a run must pass before it can be published."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.engine.shape import FALLBACK, indices_of
from recsys_spark.errors import InputError, RefusedError
from recsys_spark.nightly.job import Job, timed
from recsys_spark.storage import tables
from recsys_spark.verification.counts import Difference
from recsys_spark.verification.run import check_intact, recompute
from recsys_spark.warehouse.records import ListFacts, Run, State
from recsys_spark.warehouse.settings import GateSettings

_ITEMS_RECOMPUTED = 16


def check(job: Job, run_id: str, force: bool) -> None:
    warehouse, began = job.warehouse, job.warehouse.state()
    run = job.resume(run_id, "gate")
    if not run.lists:
        raise InputError(f"Run {run_id} has no lists yet. Run `recommend` first.")
    with timed(run.seconds, "check"):
        run.forced = force
        try:
            check_intact(warehouse, run)
            with ThreadPoolExecutor(1) as pool:
                facts = pool.submit(measure_lists, warehouse.table(run.lists, "recommendations"))
                recompute(warehouse, run, job.settings.gate.verify_users, 0, _ITEMS_RECOMPUTED)
            run.facts = facts.result()
            run.refusal = _fault(run.facts) or doubt(run, began)
        except Difference as difference:
            run.refusal = f"{difference}."
    run.status = "refused" if run.refusal else "checked"
    job.save(run, began)
    if run.refusal:
        raise refusal(run)


def refusal(run: Run) -> RefusedError:
    return RefusedError(f"Run {run.id} was not published: {run.refusal}")


def measure_lists(path: str) -> ListFacts:
    rows = users = fallback_rows = non_finite = 0
    items = []
    for batch in tables.scan(path, ["rank", "item", "score", "source"], encoded=True):
        rows += len(batch)
        users += int(np.count_nonzero(np.asarray(batch["rank"]) == 1))
        non_finite += int(np.count_nonzero(~np.isfinite(batch["score"].to_numpy(zero_copy_only=False))))
        fallback_rows += int(np.count_nonzero(indices_of(batch["source"], pa.array([FALLBACK])) == 0))
        items.append(tables.decoded(pc.unique(batch["item"])))
        if len(items) > 16:
            items = [pc.unique(pa.chunked_array(items))]
    distinct = len(pc.unique(pa.chunked_array(items))) if items else 0
    return ListFacts(rows=rows, users=users, items=distinct, fallback_rows=fallback_rows, non_finite=non_finite)


def is_backfill(run: Run, state: State) -> bool:
    published = state.find(state.published)
    # A later run with no cut-off of its own has all the rows there are, even if the newest have been withdrawn.
    return bool(published and run.cutoff < published.cutoff and (run.as_of or run.started < published.started))


def doubt(run: Run, state: State) -> str | None:
    """A sign of trouble upstream. A person can overrule these."""
    gate, published = GateSettings(**run.settings["gate"]), state.find(state.published)
    if run.forced:
        return None
    advice = "If that is expected, run again with --force."
    if (
        run.as_of
        and run.newest_event
        and (age := (run.as_of - run.newest_event) / timedelta(days=1)) > gate.max_feed_age_days
    ):
        return (
            f"the newest event, at {run.newest_event:%Y-%m-%d %H:%M}, is {age:.1f} days before --as-of, so the feed "
            f"looks dead (gate.max_feed_age_days is {gate.max_feed_age_days:g}). {advice}"
        )
    if published and published.facts and run.facts and not is_backfill(run, state):
        for what, now, before, setting in (
            ("users", run.facts.users, published.facts.users, "max_user_loss"),
            ("distinct items", run.facts.items, published.facts.items, "max_coverage_loss"),
        ):
            if now < before * (1 - getattr(gate, setting)):
                return (
                    f"its lists have {now:,} {what}, and the published ones {before:,} "
                    f"(gate.{setting} is {getattr(gate, setting):g}). {advice}"
                )
    return None


def _fault(facts: ListFacts) -> str | None:
    if not facts.rows:
        return "it has no recommendations. Every item is already seen, or ruled out."
    return f"{facts.non_finite:,} scores are not finite." if facts.non_finite else None
