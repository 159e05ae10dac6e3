"""The one way that verification fails."""


class VerificationError(Exception):
    """The evidence does not prove what it claims. The message says why."""
