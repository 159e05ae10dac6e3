"""The application, for a program that embeds Foresign."""

from foresign.app.run import running

__all__ = ["running"]
