"""The lists and tables that a model gives."""
