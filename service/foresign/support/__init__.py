"""Files, processes, threads, logging and JSON-RPC."""
