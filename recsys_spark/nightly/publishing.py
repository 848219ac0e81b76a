"""Making a run the one that readers see, which is a single commit, and going back to an earlier one."""

from collections.abc import Mapping
from datetime import timedelta

from recsys_spark.errors import InputError, RecsysError
from recsys_spark.nightly.gate import refusal, weigh_signs
from recsys_spark.nightly.job import Job, logger
from recsys_spark.nightly.signs import is_backfill
from recsys_spark.settings.publishing import PublishSettings
from recsys_spark.spark.session import current_session, request_delta
from recsys_spark.storage.files import locate
from recsys_spark.verification.counts import Difference
from recsys_spark.verification.run import check_intact, workspace_for_checking
from recsys_spark.warehouse.records import Run, State
from recsys_spark.warehouse.sinks.registry import prepared_sinks
from recsys_spark.warehouse.store import Warehouse

# Longer than any stage takes, so a folder of this age that no record names has no owner.
_ABANDONED_AFTER = timedelta(days=2)


def publish(job: Job, run_id: str, force: bool = False) -> None:
    warehouse, settings = job.warehouse, job.settings.publish
    targets = delta_targets(settings)
    refuse_foreign_tables(warehouse, targets)

    def change(state: State) -> None:
        run = state.find(run_id)
        if run and run.status == "refused" and not (force and run.can_be_forced):
            raise refusal(run)
        if not run or run.status not in ("checked", "refused", "backfill", "published"):
            raise InputError(f"Run {run_id} has not been checked. Run `check` first.")
        if run.status != "published":
            run.settings["publish"], run.forced = settings.model_dump(mode="json"), run.forced or force
            # Another run may have been published since the check.
            weigh_signs(run, state)
            if run.refusal:
                raise refusal(run)
            run.status = "backfill" if is_backfill(run, state) else "published"
            state.put(run)
            if run.status == "published":
                run.replaced, state.published = state.published, run.id
        if state.published == run.id:
            earlier = {*state.former_delta, state.delta.get("recommendations", "")}
            state.delta, state.former_delta = targets, sorted(earlier - {"", targets.get("recommendations")})
        retain(state, settings.keep_runs)

    logger.info("publish ...")
    run = warehouse.commit(change).find(run_id)
    assert run
    warehouse.write_manifest(run)
    _mirror(warehouse)
    warehouse.sweep(_ABANDONED_AFTER)


def rollback(warehouse: Warehouse, run_id: str | None) -> Run:
    """Publish a retained run again: by default, the one that was published before the current one."""
    wanted = warehouse.run(run_id) if run_id else previous_run(warehouse)
    if wanted.status not in ("published", "backfill"):
        raise InputError(
            f"Run {wanted.id} is {wanted.status}. Only a run that was published, or a backfill, can be restored."
        )
    # First, since checking a large run starts Spark, after which it is too late to ask for Delta.
    refuse_foreign_tables(warehouse, warehouse.state().delta)
    try:
        with workspace_for_checking(warehouse, wanted) as workspace:
            check_intact(workspace, warehouse, wanted)
    except Difference as difference:
        raise refusal(wanted.model_copy(update={"refusal": f"{difference}."})) from None

    def change(state: State) -> None:
        if not (run := state.find(wanted.id)):
            raise RecsysError(f"Run {wanted.id} was cleaned up meanwhile.")
        run.replaced = run.replaced if run.status == "published" else state.published
        if (current := state.find(state.published)) and run.started < current.started:
            current.rolled_back = True
        run.status, run.rolled_back, state.published = "published", False, run.id

    warehouse.commit(change)
    _mirror(warehouse)
    return warehouse.run(wanted.id)


def previous_run(warehouse: Warehouse) -> Run:
    current = warehouse.run()
    if not (previous := warehouse.state().find(current.replaced)):
        raise InputError(f"No run that was published just before {current.id} is retained. Name one by its id.")
    return previous


def retain(state: State, keep: int) -> None:
    """Failed nights and backfills are counted apart, so that they never push good runs out."""
    good = [run.id for run in state.runs if run.status == "published"][-keep:]
    others = [run.id for run in state.runs if run.status != "published"][-keep:]
    needed = (current.id, current.replaced) if (current := state.find(state.published)) else ()
    state.runs = [run for run in state.runs if run.id in (*good, *others, *needed)]


def delta_targets(settings: PublishSettings) -> dict[str, str]:
    """By the name of the table to copy: a located path, or `table:` and a name."""
    given = {"recommendations": settings.delta, "similar_items": settings.delta_similar}
    return {
        name: locate(target) if "/" in target else f"table:{target.removeprefix('table:')}"
        for name, target in given.items()
        if target
    }


def refuse_foreign_tables(warehouse: Warehouse, targets: Mapping[str, str]) -> None:
    if targets:
        from recsys_spark.warehouse.sinks.delta import refuse_foreign

        request_delta()
        refuse_foreign(current_session(), targets, warehouse.state())


def _mirror(warehouse: Warehouse) -> None:
    state = warehouse.state()
    # A table that is no longer published to is only ever purged.
    for sink in prepared_sinks(state.model_copy(update={"former_delta": []})):
        sink.mirror(warehouse)
