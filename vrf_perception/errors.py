"""Errors whose one-line message is meant for the user. The CLI and the node print them without a traceback."""


class VrfError(Exception):
    """Base of every error that this package raises on purpose."""


class ConfigError(VrfError, ValueError):
    """A setting, model or checkpoint that cannot be used."""


class DataError(VrfError, ValueError):
    """A frame, annotation file or bag that cannot be read."""


class InferenceError(VrfError, RuntimeError):
    """The network gave non-finite outputs, or the device failed or ran out of memory."""


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to be quoted in one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]
