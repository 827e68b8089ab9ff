"""Errors whose message is meant for the user."""


class SonostreamError(Exception):
    """Bad input or a failed request. The message names the cause."""


class OutputError(SonostreamError):
    """A result could not be saved, through no fault of the input."""


class UnusableFrameError(SonostreamError):
    """One frame cannot be compounded.

    reason: the key that the frame is counted under.
    """

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason

    def detached(self) -> "UnusableFrameError":
        """A copy without a traceback. One that is kept with its traceback holds the whole frame in a cycle."""
        return UnusableFrameError(self.reason, str(self))
