"""An exception class for each cot_status."""

import builtins


class Error(RuntimeError):
    """A failure that Coterie reports. The message names the ranks and calls concerned."""


class InvalidArgumentError(Error, ValueError):
    """An argument or a variable is wrong; nothing was done."""


class UnsupportedError(Error):
    """Well formed, but this backend or machine cannot do it."""


class OutOfMemoryError(Error, MemoryError):
    """The system refused memory."""


class MismatchError(Error):
    """Ranks disagree about a call or about the group."""


class PeerLostError(Error):
    """A rank that the call needs has died or left."""


class TimeoutError(Error, builtins.TimeoutError):
    """No progress for as long as the communicator's timeout."""


class CancelledError(Error):
    """The communicator was aborted, interrupted or closed."""


class ExcludedError(Error):
    """The others shrank the communicator without this rank."""


class SystemCallError(Error):
    """The operating system refused something other than memory."""


class NotFoundError(Error):
    """No such key, file, process or backend."""


BY_STATUS: dict[int, type[Error]] = {
    1: InvalidArgumentError,
    2: UnsupportedError,
    3: OutOfMemoryError,
    4: MismatchError,
    5: PeerLostError,
    6: TimeoutError,
    7: CancelledError,
    8: ExcludedError,
    9: SystemCallError,
    10: NotFoundError,
}

# Tracebacks and pickles use the public name.
for _each in (Error, *BY_STATUS.values()):
    _each.__module__ = "coterie"
