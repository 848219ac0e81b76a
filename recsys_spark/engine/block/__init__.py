"""The `block` plan: Arrow batches and numba kernels."""
