"""Who gets a list, and what it may hold."""
