"""Foresign as an MCP server. It translates requests into calls for the gate, and answers back."""
