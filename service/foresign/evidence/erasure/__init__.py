"""Erasing arguments and results, and finding where else their text is kept."""
