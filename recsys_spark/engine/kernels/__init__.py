"""The inner loops, in numba. They take arrays, and know nothing of Spark or of files."""
