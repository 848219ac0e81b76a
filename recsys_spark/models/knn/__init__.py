"""Nearest neighbours by counts, of items or of users."""
