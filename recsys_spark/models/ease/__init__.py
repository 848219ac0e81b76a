"""Ridge regression of each item on the others."""
