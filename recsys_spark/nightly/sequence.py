"""The stages in their order, and the settings that each of them decides."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime

from recsys_spark.errors import InputError
from recsys_spark.inputs.sources import list_input, source_path
from recsys_spark.nightly import gate, publishing
from recsys_spark.nightly.job import Job, logger
from recsys_spark.settings.conflicts import differing, refuse_idle
from recsys_spark.settings.loading import layered
from recsys_spark.settings.sections import Given, resolve
from recsys_spark.warehouse.records import Run
from recsys_spark.warehouse.store import Warehouse

SECTIONS_OF_STAGE = {
    "ingest": ("input", "feedback", "history"),
    "train": ("model",),
    "recommend": ("items", "recommend", "rules", "similar"),
    "check": ("gate",),
    "publish": ("publish",),
}
STAGES = tuple(SECTIONS_OF_STAGE)


@dataclass(frozen=True)
class Request:
    """Some consecutive stages of a run. `input` and `as_of` are for the first."""

    run_id: str
    stages: Sequence[str]
    given: Given
    input: str = ""
    as_of: datetime | None = None
    reuse_model: bool = False
    force: bool = False


def open_job(warehouse: Warehouse, request: Request) -> tuple[Job, Sequence[str]]:
    """The job, with the settings that the run has been given so far, and the stages that are left to do."""
    starts, stages, given = request.stages[0] == "ingest", request.stages, request.given
    earlier = warehouse.state().find(request.run_id) if starts else warehouse.run(request.run_id)
    if earlier and earlier.status == "published":
        _refuse_other_input(earlier, request)
        _refuse_decided(earlier, given, "publish", "A published run never changes: give a new --run-id.")
        logger.info("Run %s was published already, and stays as it is. Give a new --run-id to run again.", earlier.id)
        stages = [stage for stage in stages if stage == "publish"]
    elif earlier and not starts:
        _refuse_decided(earlier, given, stages[0], "Run that stage again with it.")
    job = Job(warehouse, layered(earlier.given, given) if earlier and not starts else given)
    if stages and stages[0] == "ingest":
        refuse_idle(job.settings)
    return job, stages


def run_stages(job: Job, stages: Sequence[str], request: Request) -> None:
    with closing(job):
        for stage in stages:
            if stage in ("check", "publish"):
                (gate.check if stage == "check" else publishing.publish)(job, request.run_id, request.force)
            else:
                _run_on_spark(job, stage, request)


def _run_on_spark(job: Job, stage: str, request: Request) -> None:
    # A wrong path is refused, and the last two stages are run, without loading Spark.
    listing = list_input(request.input, job.settings.input, job.warehouse.root) if stage == "ingest" else None
    from recsys_spark.nightly import stages

    if listing is not None:
        if "publish" in request.stages:
            publishing.refuse_foreign_tables(job.warehouse, publishing.delta_targets(job.settings.publish))
        stages.ingest(job, request.run_id, request.input, listing, request.as_of)
    elif stage == "train":
        stages.train(job, request.run_id, request.reuse_model)
    else:
        stages.recommend(job, request.run_id)


def _refuse_decided(run: Run, given: Given, stage: str, remedy: str) -> None:
    """A setting that a stage before `stage` has acted on can only be repeated."""
    wanted = resolve(layered(run.given, given))
    for done in STAGES[: STAGES.index(stage)]:
        for key in differing(
            [key for key in given if key.startswith(tuple(f"{name}." for name in SECTIONS_OF_STAGE[done]))],
            wanted,
            run.settings,
        ):
            raise InputError(f"{key} differs from what `{done}` had in run {run.id}. {remedy}")


def _refuse_other_input(run: Run, request: Request) -> None:
    is_same_path = "(erased)" in run.input or not request.input or source_path(run.input) == source_path(request.input)
    if request.input and not (is_same_path and run.as_of == request.as_of):
        raise InputError(f"Run {run.id} was published from another --input or --as-of. Give a new --run-id.")
