import json
import sys
from pathlib import Path

import pytest


class Bare:
    def __init__(self, folder):
        self.folder = folder
        self.entry = {
            "command": sys.executable,
            "args": ["-S", str(Path(__file__).with_name("bare_server.py")), str(folder)],
        }
        folder.mkdir()
        (folder / "calls").touch()
        self.offer("echo")

    def offer(self, *names, **schemas):
        schemas = {name: {} for name in names} | schemas
        tools = [{"name": name, "inputSchema": {"type": "object", **schema}} for name, schema in schemas.items()]
        (self.folder / "tools.json").write_text(json.dumps(tools))

    @property
    def calls(self):
        return (self.folder / "calls").read_text().splitlines()


@pytest.fixture
def bare(tmp_path):
    return Bare(tmp_path / "bare")


@pytest.fixture
def configure(mutirao):
    def write(**servers):
        mutirao.home.mkdir(exist_ok=True)
        (mutirao.home / "mcp.json").write_text(json.dumps({"mcpServers": servers}))

    return write
