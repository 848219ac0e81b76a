"""The checks that a run must pass before it can be published."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.engine.shape import FALLBACK, indices_of
from recsys_spark.errors import InputError, RecsysError, RefusedError
from recsys_spark.nightly.job import Job, timed
from recsys_spark.nightly.signs import signs
from recsys_spark.storage import tables
from recsys_spark.verification.counts import Difference
from recsys_spark.verification.run import check_intact, recompute
from recsys_spark.warehouse.records import ListFacts, Run, State

_ITEMS_RECOMPUTED = 16
_ROWS_COMPARED = 20_000


def check(job: Job, run_id: str, force: bool) -> None:
    warehouse, began = job.warehouse, job.warehouse.state()
    run, published = job.resume(run_id, "gate"), began.find(began.published)
    if not run.lists:
        raise InputError(f"Run {run_id} has no lists yet. Run `recommend` first.")
    with timed(run.seconds, "check"):
        run.forced, run.can_be_forced, lists = force, False, warehouse.table(run.lists, "recommendations")
        try:
            check_intact(warehouse, run)
            with ThreadPoolExecutor(1) as pool:
                facts = pool.submit(measure_lists, lists)
                recompute(warehouse, run, job.settings.gate.verify_users, 0, _ITEMS_RECOMPUTED)
            run.facts = facts.result()
            run.refusal = _fault(run.facts)
        except Difference as difference:
            run.refusal = f"{difference}."
        except pa.ArrowInvalid as error:
            run.refusal = f"a stored table cannot be read: {error}"
        except OSError as error:
            # Arrow reports a page that fails its checksum in this way. A fault of the system has a number.
            if error.errno:
                raise
            run.refusal = f"a stored table cannot be read: {error}"
        if run.facts and not run.refusal:
            if published and published.id != run.id:
                run.facts.overlap = _overlap(lists, warehouse.table(published.lists, "recommendations"))
            weigh_signs(run, began)
    run.status = "refused" if run.refusal else "checked"
    job.save(run, began)
    if run.refusal:
        raise refusal(run)


def weigh_signs(run: Run, state: State) -> None:
    """A clear sign of trouble refuses a run that is not forced. The others, and those overruled, are its warnings."""
    found = signs(run, state)
    clear = [sign.text for sign in found if sign.is_clear and not run.forced]
    run.warnings = [sign.text for sign in found if sign.text not in clear]
    run.refusal = f"{'; '.join(clear)}. If that is expected, run again with --force." if clear else None
    run.can_be_forced = bool(clear)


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


def _overlap(lists: str, published: str) -> float | None:
    """The share of some users' items that they already had in their lists. Users lie in no order that bears on it."""
    try:
        new = next(tables.scan(lists, ["user", "item"])).slice(0, _ROWS_COMPARED)
        users = pc.unique(new["user"]).cast(tables.read_schema(published).field("user").type)
        old = tables.rows_with(published, "user", users).select(["user", "item"]).cast(new.schema)
    except (pa.ArrowInvalid, RecsysError, OSError):
        # The ids have changed their type, or the published lists are damaged. Neither speaks against the new ones.
        return None
    in_both = pa.table(new).filter(pc.is_in(new["user"], pc.unique(old["user"])))
    return len(in_both.join(old, ["user", "item"], join_type="left semi")) / len(in_both) if len(in_both) else None


def _fault(facts: ListFacts) -> str | None:
    if not facts.rows:
        return "it has no recommendations. Every item is already seen, or ruled out."
    return f"{facts.non_finite:,} scores are not finite." if facts.non_finite else None
