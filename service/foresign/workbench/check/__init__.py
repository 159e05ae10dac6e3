"""Finding the slips that would switch a rule off, before a call does."""
