"""The error that users see."""


class InputError(ValueError):
    """Something the user gave us cannot be used. The message names the file or value, and the cause."""
