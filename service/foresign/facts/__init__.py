"""What Foresign works out about a call, for rules to read."""
