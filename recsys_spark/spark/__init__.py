"""Running on Spark: the session, tasks, shuffles, and the arrays that tasks share."""
