"""The two joins, counting and scoring, and the two plans that run them. Nothing here knows any model."""
