"""The exceptions that treecomm raises."""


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
