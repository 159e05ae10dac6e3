"""Finding calls, sessions and plans, through an index that is derived from the log."""
