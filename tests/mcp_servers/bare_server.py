"""A server of the 2025 protocol that starts at once and misbehaves on request. Its folder holds `tools.json`."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

FOLDER = Path(sys.argv[1])


def call(name, arguments):
    with (FOLDER / "calls").open("a") as calls:
        print(name, file=calls)
    if name == "crash":
        sys.exit("out of luck")
    if name == "hang":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)", FOLDER])
        (FOLDER / "hanging").touch()
        time.sleep(100)
    if name == "flood":
        picture = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
        return {"content": [{"type": "text", "text": "\0" + "x" * 200_000}, picture]}
    if name == "leak":
        return {"content": [{"type": "text", "text": f"{os.environ['API_TOKEN']} has expired"}], "isError": True}
    return {"content": [], "structuredContent": {name: arguments}}


print("A banner, where only messages belong", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    given = request.get("params", {})
    match request["method"]:
        case "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "bare", "version": "1"}}
            reply = {"result": {"protocolVersion": "2025-06-18", **about}}
        case "tools/list":
            tools, start = json.loads((FOLDER / "tools.json").read_text()), int(given.get("cursor", 0))
            more = {"nextCursor": str(start + 3)} if tools[start + 3 :] else {}
            reply = {"result": {"tools": tools[start : start + 3], **more}}
        case "tools/call":
            reply = {"result": call(given["name"], given.get("arguments"))}
        case _:
            reply = {"error": {"code": -32601, "message": "Method not found"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
