"""The errors that are shown to users as one line, with no traceback."""


class InputError(ValueError):
    """A file or setting cannot be used. The message names it, the cause and the fix."""


class Terminated(BaseException):
    """The process got SIGTERM. Like KeyboardInterrupt, it passes through `except Exception`."""


class DivergedError(ArithmeticError):
    """Training stopped because the loss or the weights were no longer finite."""
