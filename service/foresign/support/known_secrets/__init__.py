"""Masking secrets by their value: Foresign's own, and those in secret files.

The hook uses this too, so it imports nothing from the service, and a parser only once a file needs it.
"""
