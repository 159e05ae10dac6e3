"""Backing up the state, and restoring it."""
