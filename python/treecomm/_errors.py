"""The exceptions that treecomm raises, and its warnings."""

import sys
import warnings


class Error(RuntimeError):
    """An operation failed. `Communicator.closed` says whether the next one can work.

    `code` names the status, as in C++: "INVALID_ARGUMENT" for one rank's bad input,
    "RESOURCE_EXHAUSTED" past a limit, "DEADLINE_EXCEEDED" if a rank never came, and "ABORTED".
    """

    __module__ = "treecomm"
    code = "UNKNOWN"


class MismatchError(Error):
    """Ranks disagree on the operation, its options, or their trees. The communicator stays open."""

    __module__ = "treecomm"
    code = "FAILED_PRECONDITION"


def make_error(message: str, code: str) -> Error:
    error = MismatchError(message) if code == MismatchError.code else Error(message)
    error.code = code
    return error


def describe(error: BaseException) -> str:
    """For the message that other ranks get."""
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"


def warn(message: str) -> None:
    """At the program's own line, for which Python's default filter shows it once."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("treecomm."):
        level, frame = level + 1, frame.f_back
    warnings.warn(f"treecomm: {message}", stacklevel=level)
