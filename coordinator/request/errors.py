"""The failures that callers can catch. Bad arguments raise `ValueError` instead."""


class ProfilerError(Exception):
    """Any failure of the profiler. The message says what happened and what to do."""

    code = "profiler_error"  # the `error` field over HTTP


class TargetNotFound(ProfilerError):
    """No such task, vertex, executor, job or profile."""

    code = "not_found"


class UnreadableProfile(ProfilerError):
    """A file is truncated, damaged, foreign, too large or from a newer release."""

    code = "unreadable_profile"


class Busy(ProfilerError):
    """Too many rounds are in flight."""

    code = "busy"


class Unavailable(ProfilerError):
    """Ray or the coordinator cannot be reached, or is shutting down."""

    code = "unavailable"
