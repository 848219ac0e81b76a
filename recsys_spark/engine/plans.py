"""The one place that chooses between the plans. Imports are late because the `join` plan must run without numba."""

import pyarrow as pa

from recsys_spark.engine.counts import Counter
from recsys_spark.engine.shape import CandidateFilter, Scores
from recsys_spark.spark.workspace import Workspace


def counter(workspace: Workspace, histories: str, extra_ids: pa.Array | None = None) -> Counter:
    if workspace.plan == "join":
        from recsys_spark.engine.join.counting import JoinCounter

        return JoinCounter(workspace, histories, extra_ids)
    from recsys_spark.engine.block.counting import BlockCounter

    return BlockCounter(workspace, histories, extra_ids)


def write_lists(
    workspace: Workspace,
    requests: str,
    personal: Scores,
    fallback: Scores,
    candidate_filter: CandidateFilter,
    path: str,
) -> None:
    """Write the exact top k of each row of `requests`, a table of histories.

    Users with no known item are scored by `fallback`, whose keys are segments.
    """
    if workspace.plan == "join":
        from recsys_spark.engine.join.scoring import write_lists as write
    else:
        from recsys_spark.engine.block.scoring import write_lists as write
    write(workspace, requests, personal, fallback, candidate_filter, path)


def write_similar(
    workspace: Workspace, scores: Scores, candidate_filter: CandidateFilter, min_users: int, path: str
) -> None:
    """Write each item's best k eligible neighbours: those to which it adds most when it is in a history."""
    if workspace.plan == "join":
        from recsys_spark.engine.join.similar import write_similar as write
    else:
        from recsys_spark.engine.block.similar import write_similar as write
    write(workspace, scores, candidate_filter, min_users, path)
