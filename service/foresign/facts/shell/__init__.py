"""Reading shell text for what it would run. Only `syntax` loads the parser."""
