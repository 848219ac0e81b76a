"""Failures that users can act on. The command line prints their message alone and exits with their status."""


class RecsysError(Exception):
    exit_status = 1


class InputError(RecsysError, ValueError):
    """Bad settings or bad input."""

    exit_status = 2


class RefusedError(RecsysError):
    """A run failed its checks, so it was not published."""

    exit_status = 3
