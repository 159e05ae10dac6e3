"""Setting Foresign up, and checking a set-up."""
