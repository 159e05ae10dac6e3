"""The one way that verification fails."""

from collections.abc import Iterator
from contextlib import contextmanager


class VerificationError(Exception):
    """The evidence does not prove what it claims. The message says why."""


@contextmanager
def about(subject: str) -> Iterator[None]:
    try:
        yield
    except VerificationError as error:
        raise VerificationError(f"{subject}: {error}") from None
