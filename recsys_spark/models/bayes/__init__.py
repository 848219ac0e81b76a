"""Naive Bayes item similarity."""
