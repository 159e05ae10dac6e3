"""The web console. It reads the log and records people's answers; it cannot run a call."""
