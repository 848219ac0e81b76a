"""The nightly job: ingest, train, recommend, check, publish. Each stage commits its work, and can be run again."""
