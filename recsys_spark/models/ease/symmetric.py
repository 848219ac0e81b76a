"""A large symmetric matrix of which only the upper triangle is stored. The lower one is never read or written."""

import numpy as np


def full_rows(upper: np.ndarray, first: int, last: int) -> np.ndarray:
    square = np.triu(upper[first:last, first:last])
    return np.hstack([upper[:first, first:last].T, square + np.triu(square, 1).T, upper[first:last, last:]])


def invert_in_place(upper: np.ndarray, block: int = 2048) -> None:
    """Leave minus the inverse of a positive definite matrix, by sweeping a block of pivots at a time.

    It takes as many steps as LAPACK's Cholesky route, which crashes in threaded OpenBLAS at tens of thousands of rows.
    """
    spans = [slice(first, min(first + block, len(upper))) for first in range(0, len(upper), block)]
    is_upper, buffer = np.tri(block, dtype=bool).T, np.empty(block * len(upper), upper.dtype)
    for pivots in spans:
        rows = full_rows(upper, pivots.start, pivots.stop)
        root = np.linalg.inv(np.linalg.cholesky(rows[:, pivots].astype(np.float64)))
        inverse = (root.T @ root).astype(upper.dtype)
        solved = inverse @ rows
        for span in (span for span in spans if span != pivots):
            target, size = upper[span, span.start :], span.stop - span.start
            update = np.matmul(rows[:, span].T, solved[:, span.start :], out=buffer[: target.size].reshape(size, -1))
            update[:, :size] *= is_upper[:size, :size]
            target -= update
        upper[: pivots.start, pivots] = solved[:, : pivots.start].T
        upper[pivots, pivots.stop :] = solved[:, pivots.stop :]
        np.copyto(upper[pivots, pivots], -inverse, where=is_upper[: len(inverse), : len(inverse)])
