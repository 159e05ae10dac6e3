"""What the MCP endpoint, the console and the reports share: a listener, its guards, and safe markup."""
