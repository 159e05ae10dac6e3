"""The one way to a handler. Start reading at gate.py."""
