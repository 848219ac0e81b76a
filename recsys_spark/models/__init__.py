"""The models, one to a file. Importing them starts neither Spark nor numba."""
