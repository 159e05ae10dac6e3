"""Foresign's audit log format and its verifier. FORMAT.md specifies every byte."""
