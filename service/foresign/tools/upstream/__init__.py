"""Other MCP servers, whose tools become capabilities."""
