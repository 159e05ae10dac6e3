"""Turning an MCP client's server list into upstreams, for `foresign init --from`."""
