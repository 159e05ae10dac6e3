"""JSON-RPC over pipes, on plain asyncio, behind the MCP SDK's `Dispatcher` interface.

The SDK keeps the protocol's types, negotiation and semantics. This replaces only its stream plumbing, which
has no ceiling on a message's size and drops a request that it cannot parse without telling the application.
"""
