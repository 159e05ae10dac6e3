"""What earlier calls mean for the next. rules.py says it once, for the gate, dry runs and replay alike."""
