"""A key-value MCP server on stdio that does the least a real one would.

    python3 server.py FOLDER

It answers each request on a thread, logs each call, and keeps its entries in a file that it reads
and replaces under a lock, so that several copies can share the folder. It never syncs the disk.
"""

import fcntl
import json
import os
import sys
import threading
from pathlib import Path
from typing import Any

Json = dict[str, Any]

FOLDER = Path(sys.argv[1])
STATE = FOLDER / "state.json"
OUTPUT = threading.Lock()
TOOLS = [
    {
        "name": name,
        "inputSchema": {"type": "object", "required": required, "properties": {"key": {"type": "string"}}},
        "annotations": {"readOnlyHint": name == "kv_get"},
    }
    for name, required in [("kv_get", ["key"]), ("kv_set", ["key", "value"])]
]


def use_tool(name: str, arguments: Json) -> Json:
    with (FOLDER / "calls.jsonl").open("a") as log:
        print(json.dumps([name, arguments]), file=log)
    with (FOLDER / "state.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        state = json.loads(STATE.read_bytes())
        if name == "kv_get":
            return {"value": state["kv"].get(arguments["key"])}
        state["kv"][arguments["key"]] = arguments["value"]
        draft = STATE.with_suffix(".tmp")
        draft.write_text(json.dumps(state))
        os.replace(draft, STATE)
        return {"key": arguments["key"]}


def outcome(method: str, params: Json) -> Json:
    if method == "initialize":
        about = {"name": "entries", "version": "1"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}}
    if method == "tools/list":
        return {"result": {"tools": TOOLS}}
    if method == "tools/call" and any(tool["name"] == params["name"] for tool in TOOLS):
        found = use_tool(params["name"], params["arguments"])
        return {"result": {"content": [{"type": "text", "text": json.dumps(found)}], "structuredContent": found}}
    return {"error": {"code": -32601, "message": "no such method or tool"}}


def respond(request: Json) -> None:
    try:
        response = outcome(request["method"], request.get("params", {}))
    except (KeyError, OSError, ValueError) as error:
        response = {"error": {"code": -32603, "message": repr(error)}}
    with OUTPUT:
        sys.stdout.write(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | response) + "\n")
        sys.stdout.flush()


for message in map(json.loads, sys.stdin):
    if "id" in message:
        threading.Thread(target=respond, args=[message]).start()
