"""The warehouse: immutable folders, and numbered commit records that say which of them count."""
