"""The checks that a run must pass before it can be published."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.engine.shape import FALLBACK, indices_of
from recsys_spark.errors import InputError, RecsysError, RefusedError
from recsys_spark.nightly.job import Job, timed
from recsys_spark.nightly.signs import signs
from recsys_spark.spark import passes
from recsys_spark.spark.progress import job_name
from recsys_spark.storage import tables
from recsys_spark.storage.files import is_local
from recsys_spark.verification.counts import Difference
from recsys_spark.verification.run import check_intact, recompute, workspace_for_checking
from recsys_spark.warehouse.records import ListFacts, Run, State

if TYPE_CHECKING:
    from recsys_spark.spark.workspace import Workspace


_ITEMS_RECOMPUTED = 16
_ROWS_COMPARED = 20_000


def check(job: Job, run_id: str, force: bool) -> None:
    warehouse, began = job.warehouse, job.warehouse.state()
    run, published = job.resume(run_id, "gate"), began.find(began.published)
    if not run.lists:
        raise InputError(f"Run {run_id} has no lists yet. Run `recommend` first.")
    checking = nullcontext(job.workspace) if job.has_workspace else workspace_for_checking(warehouse, run)
    with checking as workspace, timed(run.seconds, "check"):
        run.forced, run.can_be_forced, lists = force, False, warehouse.table(run.lists, "recommendations")
        try:
            check_intact(workspace, warehouse, run)
            with _measuring(workspace, lists) as facts:
                recompute(workspace, warehouse, run, job.settings.gate.verify_users, 0, _ITEMS_RECOMPUTED)
                run.facts = facts()
            run.refusal = _fault(run.facts)
        except Difference as difference:
            run.refusal = f"{difference}."
        except pa.ArrowInvalid as error:
            run.refusal = f"a stored table cannot be read: {error}"
        except OSError as error:
            # Arrow reports a page that fails its checksum in this way. A fault of the system has a number,
            # but one of the network has none, and must not count against the run.
            if error.errno or not is_local(warehouse.root):
                raise
            run.refusal = f"a stored table cannot be read: {error}"
        if run.facts and not run.refusal:
            if published and published.id != run.id:
                run.facts.overlap = _overlap(workspace, lists, warehouse.table(published.lists, "recommendations"))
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


@contextmanager
def _measuring(workspace: Workspace | None, lists: str) -> Iterator[Callable[[], ListFacts]]:
    """In the gaps between other jobs. A relayed job changes the session's properties, and so runs by itself."""
    if workspace and workspace.is_relayed:
        yield lambda: _measure_lists(workspace, lists)
        return

    def measure() -> ListFacts:
        with job_name("check"):
            return _measure_lists(workspace, lists)

    with ThreadPoolExecutor(1) as pool:
        yield pool.submit(measure).result


def _measure_lists(workspace: Workspace | None, path: str) -> ListFacts:
    counts, items = passes.aggregate(workspace, tables.row_groups(path), _measure, _merge)
    rows, users, fallback_rows, non_finite = counts.tolist()
    return ListFacts(
        rows=rows, users=users, items=sum(map(len, items)), fallback_rows=fallback_rows, non_finite=non_finite
    )


def _measure(groups: Sequence[tables.RowGroup]) -> tuple[np.ndarray, list[pa.Array]]:
    parts: list[tuple[np.ndarray, list[pa.Array]]] = [(np.zeros(4, np.int64), [])]
    for batch in tables.scan_groups(groups, ["rank", "item", "score", "source"], encoded=True, rows=1 << 20):
        marks = (
            np.asarray(batch["rank"]) == 1,
            indices_of(batch["source"], pa.array([FALLBACK])) == 0,
            ~np.isfinite(batch["score"].to_numpy(zero_copy_only=False)),
        )
        parts.append(
            (np.array([len(batch), *map(np.count_nonzero, marks)]), [tables.decoded(pc.unique(batch["item"]))])
        )
    return _merge(parts)


def _merge(parts: list[tuple[np.ndarray, list[pa.Array]]]) -> tuple[np.ndarray, list[pa.Array]]:
    """The counts are summed, and the distinct items are in a list of at most one array."""
    items = [array for _, arrays in parts for array in arrays]
    return passes.summed([counts for counts, _ in parts]), [pc.unique(pa.chunked_array(items))] if items else []


def _overlap(workspace: Workspace | None, lists: str, published: str) -> float | None:
    """The share of some users' items that they already had in their lists. Users lie in no order that bears on it."""
    try:
        first = tables.row_groups_of(tables.part_files(lists)[:1]) or tables.row_groups(lists)
        new = next(tables.scan_groups(first, ["user", "item"], rows=_ROWS_COMPARED))
        users = pc.unique(new["user"]).cast(tables.read_schema(published).field("user").type)
        old = passes.rows_with(workspace, published, "user", users, ["user", "item"]).cast(new.schema)
    except (pa.ArrowInvalid, RecsysError, OSError):
        # The ids have changed their type, or the published lists are damaged. Neither speaks against the new ones.
        return None
    in_both = pa.table(new).filter(pc.is_in(new["user"], pc.unique(old["user"])))
    return len(in_both.join(old, ["user", "item"], join_type="left semi")) / len(in_both) if len(in_both) else None


def _fault(facts: ListFacts) -> str | None:
    if not facts.rows:
        return "it has no recommendations. Every item is already seen, or ruled out."
    return f"{facts.non_finite:,} scores are not finite." if facts.non_finite else None
