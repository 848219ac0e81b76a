"""Scoring by streaming histories past a mapped model."""

from functools import partial

import numpy as np
import pyarrow as pa

from recsys_spark.engine.block.scorer import NO_WEIGHTS, PackedModel, Scorer
from recsys_spark.engine.kernels.scoring import Barred, Histories
from recsys_spark.engine.shape import FALLBACK, PERSONAL, CandidateFilter, Scores, indices_of, list_starts, lists_schema
from recsys_spark.spark.tasks import Batches, Scan
from recsys_spark.spark.workspace import Workspace
from recsys_spark.spark.writing import pick, write_table
from recsys_spark.storage import tables

_ROWS_PER_BATCH = 1 << 22


def write_lists(
    workspace: Workspace,
    requests: str,
    personal: Scores,
    fallback: Scores,
    candidate_filter: CandidateFilter,
    path: str,
) -> None:
    with workspace.temporaries():
        model = PackedModel.pack(workspace, personal, fallback, candidate_filter, workspace.budget)
        write_packed(workspace, requests, model, candidate_filter.items.type, path)


def write_packed(workspace: Workspace, requests: str, model: PackedModel, item_type: pa.DataType, path: str) -> None:
    """If `requests` has a column `keys`, it holds the rows j of the model, in the place of `items`."""
    given, files = tables.read_schema(requests), [file for weights in model.weights for file in weights.files]
    columns = [
        name for name in given.names if name in ("user", "items", "keys", "weights", "seen", "excluded", "segment")
    ]
    scan = Scan.of_users(workspace, requests, columns, encoded=True, shared_files=files)
    write_table(workspace, scan, partial(_score, model), lists_schema(given.field("user").type, item_type), path)


def _score(model: PackedModel, batches: Batches) -> Batches:
    scorer = Scorer(model)
    step = max(_ROWS_PER_BATCH // model.k, 1)
    for batch in batches:
        for first in range(0, len(batch), step):
            yield _score_batch(scorer, batch.slice(first, step))


def _score_batch(scorer: Scorer, batch: pa.RecordBatch) -> pa.RecordBatch:
    owned = _encode(batch["items"], scorer.items)
    starts, keys = (
        (list_starts(batch["keys"]), np.asarray(batch["keys"].flatten())) if "keys" in batch.schema.names else owned
    )
    weights = batch["weights"].flatten()
    histories = Histories(starts, keys.copy(), np.array(weights) if len(weights) else NO_WEIGHTS)
    barred = [_encode(batch["excluded"], scorer.items)]
    if not scorer.model.repeats:
        barred += [owned, _encode(batch["seen"], scorer.items)]
    lists = scorer.lists(histories, _union(barred), indices_of(batch["segment"], scorer.segments), scorer.model.k)

    width = lists.items.shape[1]
    filled = np.arange(width) < lists.sizes[:, None]
    held = slice(None) if filled.all() else filled.ravel()
    return pa.record_batch(
        {
            "user": pick(tables.decoded(batch["user"]), np.repeat(np.arange(len(batch), dtype=np.int32), lists.sizes)),
            "rank": np.tile(np.arange(1, width + 1, dtype=np.int32), len(batch))[held],
            "item": pick(scorer.items, lists.items.ravel()[held]),
            "score": lists.scores.ravel()[held],
            "source": pick(pa.array([FALLBACK, PERSONAL]), lists.personal.ravel()[held]),
        }
    )


def _encode(lists: pa.Array, dictionary: pa.Array) -> Barred:
    return Barred(list_starts(lists), indices_of(lists.flatten(), dictionary))


def _union(parts: list[Barred]) -> Barred:
    """Each user's entries of all the parts, side by side."""
    starts = np.sum([part.starts for part in parts], axis=0)
    items, cursors = np.empty(starts[-1], np.int32), starts[:-1].copy()
    for part in parts:
        sizes = np.diff(part.starts)
        if len(part.items) == len(items):
            items[:] = part.items
        elif len(part.items):
            items[np.repeat(cursors - part.starts[:-1], sizes) + np.arange(len(part.items))] = part.items
        cursors += sizes
    return Barred(starts, items)
