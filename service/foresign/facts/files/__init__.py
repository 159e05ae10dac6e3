"""The files and folders that a call touches."""
