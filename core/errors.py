"""The error that users see."""

# What comes of reaching into a document that is not laid out as it should be.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError)


class InputError(ValueError):
    """Something the user gave us cannot be used. The message names the file or value, and the cause."""
