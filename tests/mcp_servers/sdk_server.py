"""A server built on the official SDK. Run it with the file that it notes its work in."""

import json
import os
import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer


def tracker(ledger):
    server = MCPServer("tracker", log_level="ERROR")

    @server.tool()
    def file_issue(title: str, labels: list[str] | None = None) -> str:
        """File an issue in the tracker."""
        with ledger.open("a") as file:
            print(json.dumps({"title": title, "labels": labels}), file=file)
        return f"Filed {title}."

    @server.tool()
    def surroundings() -> str:
        """Say where the server runs."""
        return json.dumps({"cwd": str(Path.cwd()), "env": dict(os.environ)})

    return server


if __name__ == "__main__":
    tracker(Path(sys.argv[1])).run()
