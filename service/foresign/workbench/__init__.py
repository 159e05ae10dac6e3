"""Trying a pack out: the same code that enforces it, with nothing behind it that could run a call."""
