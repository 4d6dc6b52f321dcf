"""The failures that the command line reports in one line."""


class InputError(ValueError):
    """A mistake that the user can fix. The message names the cause and the fix."""


class DivergenceError(RuntimeError):
    """Learning produced a number that is not finite."""
