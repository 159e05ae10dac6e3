"""What can be called: the built-ins and the upstreams' tools, in one registry."""
