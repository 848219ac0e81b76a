"""Reading what a run has stored. Nothing here changes a warehouse."""
