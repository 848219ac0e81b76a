"""Readers of event logs and side tables. Importing this package starts nothing and loads no Spark."""
