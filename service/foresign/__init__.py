"""Foresign: every tool call is judged, and the judgement signed, before it runs."""

__version__ = "0.2.0"
