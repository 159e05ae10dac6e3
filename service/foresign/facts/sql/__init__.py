"""Reading SQL for what it would do. Only `statements` and `tokens` load the parser."""
