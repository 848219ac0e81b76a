"""The stages that need Spark: ingest, train and recommend. Running one again discards what came after it."""

from datetime import datetime, timezone

from recsys_spark.errors import InputError, RecsysError
from recsys_spark.histories.block_grouping import load_kernels
from recsys_spark.histories.build import undeclared_roles, write_histories
from recsys_spark.inputs.sources import MARKER, Listing
from recsys_spark.models.fitted import Fitted
from recsys_spark.models.training import Training
from recsys_spark.nightly.job import Job, timed
from recsys_spark.outputs.recommending import Recommending
from recsys_spark.outputs.registry import OUTPUTS, write_output
from recsys_spark.rules.candidates import write_candidates
from recsys_spark.settings.conflicts import differing
from recsys_spark.spark.tasks import workers_starting
from recsys_spark.spark.workspace import Workspace
from recsys_spark.storage import tables
from recsys_spark.warehouse import ingest as ingesting
from recsys_spark.warehouse.batches import Rows
from recsys_spark.warehouse.erased import Erased
from recsys_spark.warehouse.ledger import Ledger
from recsys_spark.warehouse.nights import latest_night
from recsys_spark.warehouse.records import RuleSize, Run

_MOST_FILES_NAMED = 1000


def ingest(job: Job, run_id: str, path: str, listing: Listing, as_of: datetime | None) -> None:
    """Store what is new in `listing`, and start a run with the histories up to `as_of`."""
    warehouse, settings, workspace = job.warehouse, job.settings, job.workspace
    started, seconds = datetime.now(timezone.utc), dict[str, float]()
    with warehouse.new_folder("histories") as folder, workspace.temporaries():
        with timed(seconds, "ingest"):
            with workers_starting(workspace, load_kernels):
                ingested = ingesting.ingest(workspace, warehouse, listing, settings)
            state = warehouse.state()
            ledger = Ledger.read(warehouse, state)
            profile = ledger.profile(state.batches)
            log = (
                Rows(workspace.spark, warehouse.root, state.batches, profile, ledger.memory)
                .log(settings.input, workspace)
                .until(as_of)
            )
            if not log.rows:
                raise InputError(f"No event is earlier than --as-of {as_of:%Y-%m-%d %H:%M}.")
            histories, undeclared = warehouse.at(folder, "histories"), undeclared_roles(settings.input)
            facts = write_histories(workspace, log, settings.feedback, settings.history, histories, undeclared)
            # A batch that was removed in mid-read could have been read in part.
            if not {batch.path for batch in state.batches} <= warehouse.state().paths():
                raise RecsysError("Another process replaced stored rows while they were being read. Run this again.")
            facts.require_interest()
            sealed = warehouse.seal(folder, workspace)
        files = sorted(ingested.files, key=lambda note: note.outcome.endswith(MARKER))
        unnamed = [f"further files that were changed or passed over: {len(files) - _MOST_FILES_NAMED:,}"]
        run = Run(
            id=run_id,
            started=started,
            given=job.given,
            settings=settings.model_dump(mode="json"),
            input=Erased.of(workspace.spark, warehouse, state).redact(path),
            columns={role: " or ".join(names) for role, names in ledger.memory.columns.items()},
            unused_columns=ledger.memory.unused,
            files=files[:_MOST_FILES_NAMED],
            as_of=as_of,
            newest_event=log.newest,
            rows_read=profile.whole.rows,
            rejected=profile.whole.rejected,
            funnel=facts.funnel(profile.whole, log),
            tonight=latest_night(ledger, profile, as_of),
            users=facts.users,
            interactions=facts.interactions,
            notes={
                "ingest": [
                    *_who_moves_the_bytes(workspace),
                    *ingested.notes,
                    *unnamed * (len(files) > _MOST_FILES_NAMED),
                    *facts.notes,
                ]
            },
            seconds=seconds,
            histories=sealed,
        )
        job.save(run, state)


def _who_moves_the_bytes(workspace: Workspace) -> list[str]:
    if workspace.shares_disk or workspace.plan == "join":
        return []
    return [f"the warehouse is read and written by {'the JVM, for the tasks' if workspace.is_relayed else 'the tasks'}"]


def train(job: Job, run_id: str, reuse_model: bool) -> None:
    """Fit a model on the run's histories, or take the published run's."""
    warehouse, workspace, began = job.warehouse, job.workspace, job.warehouse.state()
    run = job.resume(run_id, "model", "items", "engine")
    run.status, run.lists, run.facts, run.notes["train"] = "trained", None, None, []
    if reuse_model and (published := began.find(began.published)):
        for key in differing([key for key in job.given if key.startswith("model.")], job.settings, published.settings):
            raise InputError(
                f"{key} differs from the published model's, so --reuse-model cannot apply it. Run without that."
            )
        run.model, run.trained_on, run.seconds["fit"] = published.model, published.trained_on, 0.0
        run.settings["model"] = published.settings["model"]
        run.notes["train"].append(f"the model is that of run {published.id}")
        job.save(run, began)
        return

    histories = warehouse.table(run.histories, "histories")
    training = Training(workspace, histories, lambda: job.log(began, run), job.catalogue(histories))
    with warehouse.new_folder("models") as folder, workspace.temporaries():
        with timed(run.seconds, "index"):
            training.counter.item_counts()
        with timed(run.seconds, "fit"):
            fitted = Fitted.fit(job.settings.model, training, warehouse.at(folder))
        run.model, run.trained_on = warehouse.seal(folder, workspace), run.histories
        if not training.counter.users_by_length[2:].any() and not job.settings.model.needs_text:
            run.notes["train"].append("no user has two items, so there are no pairs and the lists hold popular items")
        elif fitted.model.has_weights and not tables.count_rows(fitted.weights):
            run.notes["train"].append("no two items go together more than by chance, so the lists hold popular items")
        job.save(run, began)


def recommend(job: Job, run_id: str) -> None:
    """Write the run's lists and item-to-item tables. Nobody sees them until they are published."""
    warehouse, workspace, began = job.warehouse, job.workspace, job.warehouse.state()
    run = job.resume(run_id, "recommend", "rules", "similar", "items", "engine")
    if not run.model:
        raise InputError(f"Run {run_id} has no model yet. Run `train` first.")
    histories, fitted = warehouse.table(run.histories, "histories"), Fitted.load(warehouse.at(run.model.path))
    recommending = Recommending(
        workspace, job.settings, fitted, job.catalogue(histories), lambda: job.log(began, run), histories
    )
    with warehouse.new_folder("runs") as folder, workspace.temporaries():
        with timed(run.seconds, "score"):
            write_candidates(recommending.candidate_filter, warehouse.at(folder))
            recommending.write_fallback(histories, warehouse.at(folder))
            recommending.write_requests(
                histories,
                warehouse.at(folder, "requests"),
                Erased.of(workspace.spark, warehouse, began).without,
            )
            write_output("recommendations", recommending, warehouse.at(folder, "recommendations"))
        with timed(run.seconds, "similar"):
            for name, is_wanted in OUTPUTS.items():
                if name != "recommendations" and is_wanted(recommending):
                    write_output(name, recommending, warehouse.at(folder, name))
            if recommending.catalogue and (titles := recommending.catalogue.titles()):
                tables.write_arrow(titles, warehouse.at(folder, "titles"))
        run.status, run.lists, run.facts = "recommended", warehouse.seal(folder, workspace), None
        run.eligible_items = int(recommending.candidate_filter.eligible.sum())
        run.rule_sizes = {
            key: RuleSize(listed=listed, matched=matched) for key, (listed, matched) in recommending.rule_sizes.items()
        }
        job.save(run, began)
