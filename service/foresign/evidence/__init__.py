"""The log as its readers need it: checked, counted and exported."""
