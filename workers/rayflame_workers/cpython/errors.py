"""Why a read can fail."""


class ReadError(Exception):
    """A bad or short read, or memory that makes no sense."""


class Denied(ReadError):
    """The kernel does not let this process read the target."""


class Gone(ReadError):
    """The target has exited, or has replaced its program."""


class Unsupported(ReadError):
    """The target is Python, but of a version, build or platform that cannot be read."""


class NotPython(ReadError):
    """No CPython runtime is loaded in the target."""
