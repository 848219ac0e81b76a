"""The kernels against dense numpy, with no Spark."""

import tempfile
from collections import Counter

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from recsys_spark.engine.block.scorer import PackedModel, Scorer
from recsys_spark.engine.join.background import losses_before_needed
from recsys_spark.engine.kernels.counting import CELL, Pairs, Postings, count_rows, find_postings, pack
from recsys_spark.engine.kernels.numbering import encode
from recsys_spark.engine.kernels.scoring import Barred, Histories
from recsys_spark.engine.shape import WEIGHTS, Background, CandidateFilter, Scores, indices_of
from recsys_spark.models.bayes.low_rank import factorise
from recsys_spark.models.ease.symmetric import invert_in_place
from recsys_spark.storage import tables

seeds = st.integers(0, 2**32 - 1)


def as_lists(matrix):
    return np.concatenate([[0], np.cumsum(matrix.sum(axis=1))]), np.nonzero(matrix)[1].astype(np.int32)


def greedy(scores, allowed, candidate_filter):
    chosen, taken = [], Counter()
    for item in np.argsort(-scores, kind="stable"):
        group = candidate_filter.category[item]
        if allowed[item] and (
            group < 0 or not candidate_filter.per_category or taken[group] < candidate_filter.per_category
        ):
            chosen.append(item)
            taken[group] += 1
    return chosen[: candidate_filter.k]


@given(
    seeds,
    st.integers(1, 150),
    st.sampled_from([1, 2, 5, 12, 40]),
    st.sampled_from([0.02, 0.1, 0.6]),
    st.sampled_from([0, 20, 55]),
)
def test_counting_keeps_the_largest_ratios(seed, size, keep, density, vote_bits):
    rng, keep = np.random.default_rng(seed), min(keep, size)
    X = rng.random((30, size)) < density
    lengths = X.sum(axis=1)
    # With 55 bits, votes and users no longer fit one cell.
    by_length = rng.integers(1, 4, size + 1) << vote_bits
    scale, shift, offset = rng.integers(1, 4, (3, size)).astype(float)
    votes, users = X.T @ (X * by_length[lengths][:, None]), X.T.astype(int) @ X

    packed, positions = np.zeros(X.sum() + np.count_nonzero(lengths), np.uint32), np.zeros(X.sum(), np.uint32)
    pack(*as_lists(X), lengths, packed)
    starts = as_lists(X.T)[0]
    find_postings(packed, 0, starts, positions)
    out = Pairs(*(np.zeros(size * keep, kind) for kind in (np.int32, np.int32, np.int64, np.int32)))
    cells, unit = np.zeros(size, CELL), 2.0**-vote_bits
    cells["scale"] = scale
    counts = by_length, votes.diagonal().copy(), users.sum(axis=1), unit, shift, offset, size, keep
    row, written = count_rows(
        Postings(packed, 0, starts, positions), 0, size, *counts, cells, np.zeros(size, np.uint32), out
    )

    expected = set()
    for j in range(size):
        order = np.argsort(-(votes[j] * unit + shift[j]) / (scale + offset[j]), kind="stable")
        expected |= {(j, i, votes[j, i], users[j, i]) for i in [i for i in order if i != j and users[j, i]][:keep]}
    assert set(zip(*(column[:written] for column in out), strict=True)) == expected
    assert (row, written, cells["count"].any()) == (size, len(expected), False)


@given(
    seeds, st.integers(1, 40), st.integers(1, 8), st.integers(0, 3), st.integers(0, 2), st.sampled_from([200, 10**6])
)
def test_scoring_gives_the_exact_top_k(seed, size, k, rank, per_category, budget):
    rng, ids = np.random.default_rng(seed), pa.array(range(size))

    def quarters(*shape):
        """Sums of these are exact, so ties are common and certain."""
        return rng.integers(-4, 9, shape) / 4

    W = quarters(size, size) * (rng.random((size, size)) < 0.2)
    background = Background(quarters(rank), quarters(size, rank), quarters(size, rank))
    candidate_filter = CandidateFilter(
        ids, rng.random(size) < 0.8, rng.integers(-1, 3, size).astype(np.int32), per_category, False, k
    )
    X, barred, x = rng.random((12, size)) < 0.15, rng.random((12, size)) < 0.2, rng.integers(1, 4, (12, size)) / 2
    popular = quarters(size)
    with tempfile.TemporaryDirectory() as folder:
        j, i = np.nonzero(W)
        tables.write_arrow(pa.table([j, i, W[j, i], 0 * j], schema=WEIGHTS), f"{folder}/weights")
        tables.write_arrow(WEIGHTS.empty_table(), f"{folder}/none")
        fallback = Scores(pa.array([], pa.string()), f"{folder}/none", Background.per_candidate(popular, 0))
        scorer = Scorer(
            PackedModel.pack(None, Scores(ids, f"{folder}/weights", background), fallback, candidate_filter, budget)
        )
    lists = scorer.lists(
        Histories(*as_lists(X), x[X].astype(np.float32)), Barred(*as_lists(barred)), np.full(12, -1, np.int32), k
    )

    sums = (X * x) @ W
    scores = sums + (background.constants + (X * x) @ background.history) @ background.candidate.T
    scores[~X.any(axis=1)] = popular
    for user, length in enumerate(lists.sizes):
        expected = greedy(scores[user], candidate_filter.eligible & ~barred[user], candidate_filter)
        assert lists.items[user, :length].tolist() == expected
        assert lists.scores[user, :length].tolist() == scores[user, expected].tolist()
        assert lists.personal[user, :length].tolist() == (sums[user, expected] != 0).tolist()


@given(seeds, st.integers(1, 6), st.integers(0, 2), st.integers(0, 8))
def test_the_join_plan_offers_enough_background_items(seed, k, per_category, lost):
    rng, order = np.random.default_rng(seed), np.arange(30)
    candidate_filter = CandidateFilter(pa.array(order), order >= 0, rng.integers(-1, 4, 30), per_category, False, k)
    allowed = ~np.isin(order, rng.choice(12, lost, replace=False))
    needed_from = losses_before_needed(order, candidate_filter)
    assert (needed_from[greedy(-order, allowed, candidate_filter)] <= lost).all()
    assert np.count_nonzero(needed_from == 0) == len(greedy(-order, order >= 0, candidate_filter))


def test_a_smooth_background_factors_within_tolerance():
    j_count, i_count = np.exp(np.random.default_rng(0).uniform(0, 14, (2, 3000)))
    everything = np.arange(3000)

    def value(j, i):
        return np.log(i_count[i] + 1e6 / j_count[j])

    background = factorise(value, everything >= 0, j_count, i_count)
    assert background.rank < 60
    assert np.abs(background.history @ background.candidate.T - value(everything[:, None], everything)).max() < 1e-7


@given(seeds, st.sampled_from([0, -20, 2**63 - 200]), st.sampled_from([1, 3, 40]))
def test_ids_are_found_whether_or_not_they_are_serial(seed, start, step):
    rng = np.random.default_rng(seed)
    pool = [start + number * (1 if start > 0 else step) for number in range(150)]
    dictionary, ids = rng.permutation(pool)[:100].tolist(), rng.choice(pool, 60).tolist()
    expected = [dictionary.index(one) if one in dictionary else -1 for one in ids]
    assert indices_of(pa.array(ids), pa.array(dictionary)).tolist() == expected


@given(seeds, st.integers(1, 30), st.integers(1, 40))
def test_inverting_in_blocks_leaves_the_lower_triangle_alone(seed, size, block):
    X, lower = np.random.default_rng(seed).random((2, size, size))
    gram = X.T @ X + np.eye(size)
    matrix = np.triu(gram) + np.tril(lower, -1)
    invert_in_place(matrix, block)
    assert np.allclose(np.triu(matrix), np.triu(-np.linalg.inv(gram)), rtol=0, atol=1e-10)
    assert (np.tril(matrix, -1) == np.tril(lower, -1)).all()


@given(
    seeds, st.sampled_from([0, 1, 50, 30_000]), st.sampled_from([1, 2**40]), st.sampled_from([pa.int64(), pa.string()])
)
def test_ids_are_numbered_as_arrow_numbers_them(seed, size, step, kind):
    ids = pa.array(np.random.default_rng(seed).integers(-size, size + 1, size) * step).cast(kind)
    assert encode(pa.chunked_array([ids[: size // 3], ids[size // 3 :]])).equals(ids.dictionary_encode())
