"""Measuring models on held-out events, searching their settings, and reporting on both."""
