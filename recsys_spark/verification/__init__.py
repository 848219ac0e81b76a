"""Checking stored results with scipy, straight from the formulas. It shares no formula code with the models."""
