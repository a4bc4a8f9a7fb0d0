"""The one agent loop, with its model calls and tools."""
