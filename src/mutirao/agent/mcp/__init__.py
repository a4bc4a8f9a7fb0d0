"""The owner's MCP servers, as tools. Only `connection` imports the SDK, which is an optional extra."""
