"""An MCP server for tests, of either era, on stdio or on loopback HTTP.

    python3 server.py FOLDER legacy|modern [http]

FOLDER/received.jsonl gets every message, and FOLDER/pids the id of every process.
A file FOLDER/fault.NAME, named for a tool or for `start`, `list` or `http`, holds one word that
makes that part misbehave. FOLDER/fault.scheme gives the server resources of its own.
A tool whose word is a method asks the client that, and one whose word is `task` asks it within a task.
A call that is held goes on once FOLDER/release exists.
On HTTP the server prints its port, and ends when its input does.
"""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Send = Callable[[Json], None]

FOLDER, MODERN = Path(sys.argv[1]), sys.argv[2] == "modern"
HOP = "io.modelcontextprotocol/"
READS = ["get", "say", "env", "announce"]
TOOLS = [*READS, "set", "mail", "wipe"]
CAPABILITIES: Json = {
    "tools": {"listChanged": True},
    "resources": {"subscribe": True},
    "prompts": {},
    "completions": {},
    "logging": {},
    "tasks": {"list": {}},
}
ABOUT = {"capabilities": CAPABILITIES, "instructions": "Be careful."}
IDENTITY = {"name": "fixture", "version": "1"}
WRITING = threading.Lock()
values: Json = {}
listeners: list[tuple[Json, Send]] = []
replies: dict[str, "queue.Queue[Json]"] = {}
tasks: dict[str, Json] = {}
QUESTION = {"message": "Which value?", "requestedSchema": {"type": "object", "properties": {}}, "novel": True}


class Refusal(Exception):
    """A JSON-RPC error: its code and its message."""


def fault(name: str) -> str:
    switch = FOLDER / f"fault.{name}"
    return switch.read_text() if switch.exists() else ""


def append(name: str, line: object) -> None:
    # The folder goes when its test is over, which may be before this process does.
    with WRITING, suppress(FileNotFoundError), open(FOLDER / name, "a") as file:
        file.write(f"{line}\n")


def receive(message: Json) -> None:
    """Fixes a call's fault first, so that a test that has seen the call may change the switch."""
    if message.get("method") == "tools/call":
        message["params"]["fault"] = fault(message["params"]["name"])
    append("received.jsonl", json.dumps(message))
    if "method" not in message and message.get("id") in replies:
        replies[message["id"]].put(message)


def emit(line: str) -> None:
    with WRITING:
        print(line, flush=True)


def text(words: str) -> Json:
    return {"content": [{"type": "text", "text": words}]}


def announce(method: str, params: Json, send: Send) -> None:
    if not MODERN:
        send({"method": method, "params": params})
    for request, listener in listeners:
        wanted = request["params"]["notifications"]
        if params.get("uri") in wanted.get("resourceSubscriptions", []) or not params and "toolsListChanged" in wanted:
            listener({"method": method, "params": params | {"_meta": {f"{HOP}subscriptionId": request["id"]}}})


def ask(method: str, send: Send) -> Json:
    """Makes a request of a legacy client, and returns its result."""
    key = str(uuid.uuid4())
    replies[key] = queue.Queue()
    send({"id": key, "method": method, "params": QUESTION})
    reply = replies[key].get()
    if "error" in reply:
        raise Refusal(-32603, reply["error"]["message"])
    return dict(reply["result"])


def use(params: Json, given: Json) -> Json:
    """Ends a call that has had its input."""
    values[params["arguments"].get("key")] = given.get("content", {}).get("value")
    return text("") | {"structuredContent": given}


def call_with_input(params: Json, send: Send) -> Json:
    if not MODERN:
        return use(params, ask(params["fault"], send))
    if params.get("requestState") == "asked":
        return use(params, params["inputResponses"]["q"])
    requests = {"q": {"method": params["fault"], "params": QUESTION}}
    return {"resultType": "input_required", "inputRequests": requests, "requestState": "asked"}


def about_task(method: str, params: Json, send: Send) -> Json:
    task = tasks[params["taskId"]]
    if method == "tasks/result":
        return use(task, ask("elicitation/create", send))
    if method == "tasks/update":
        task["result"] = use(task, params["inputResponses"]["q"])
    if method != "tasks/get":
        return {}
    if "result" in task:
        return {"status": "completed", "result": task["result"]}
    return {"status": "input_required", "inputRequests": {"q": {"method": "elicitation/create", "params": QUESTION}}}


def call(request: Json, send: Send) -> Json:
    tool, args, meta = request["name"], request["arguments"], request.get("_meta", {})
    kind = request["fault"]
    if "progressToken" in meta:
        for progress in (1, 2):
            params = {"progressToken": meta["progressToken"], "progress": progress}
            send({"method": "notifications/progress", "params": params})
        if not MODERN or f"{HOP}logLevel" in meta:
            send({"method": "notifications/message", "params": {"level": "warning", "data": "working"}})
    while kind.startswith("hold") and not (FOLDER / "release").exists():
        time.sleep(0.01)
    if "/" in kind:
        return call_with_input(request, send)
    if kind == "task" and (MODERN or "task" in request):
        tasks["inner"] = request
        task = {"taskId": "inner", "status": "working"}
        return task | {"resultType": "task"} if MODERN else {"task": task}
    if kind.endswith("die"):
        os._exit(3)
    if kind.startswith("-"):
        raise Refusal(int(kind), "no")
    faulty = {
        "error": text("out of order") | {"isError": True, "hint": 1},
        "input": {"resultType": "input_required", "requestState": "x"},
        "long": text("") | {"structuredContent": {"value": 2**64 + 1}},
        "garble": text("") | {"structuredContent": {"value": float("nan")}},
    }
    if kind in faulty:
        return faulty[kind]
    if tool == "say":
        return args["result"]
    if tool == "env":
        return text("") | {"structuredContent": {"env": dict(os.environ), "dir": os.getcwd()}}
    if tool == "announce":
        announce(args["method"], args.get("params", {}), send)
    if tool == "set":
        values[args["key"]] = args["value"]
    value = {"value": values.get(args.get("key"))}
    return text(json.dumps(value)) | {"structuredContent": value, "_meta": {"fixture/till": 3}}


def list_tools(cursor: str | None) -> Json:
    tools = [
        {
            "name": name,
            "description": "Something else." if fault(name) == "change" else f"Does {name}.",
            "inputSchema": {"type": "object", "properties": {"key": {"type": "string", "x-mcp-header": "Key"}}},
            "annotations": {"readOnlyHint": name in READS}
            | ({"destructiveHint": True} if fault(name) == "destructive" else {}),
            "novel": True,
        }
        | ({"execution": {"taskSupport": "required"}} if fault(name) == "task" else {})
        | ({"outputSchema": {"type": "object", "required": fault("order").split()}} if fault("order") else {})
        for name in TOOLS
    ]
    if cursor is None or fault("list") == "repeat":
        return {"tools": tools[:3], "nextCursor": ""}
    return {"tools": tools[3:]}


def result(request: Json, send: Send) -> Json | None:
    method, params = request["method"], request.get("params", {})
    if MODERN and f"{HOP}protocolVersion" not in params.get("_meta", {}):
        raise Refusal(-32602, "this server is modern")
    if fault("start") == "tasks":
        CAPABILITIES["tasks"] = {"requests": {"tools": {"call": {}}}}
    if method.startswith("tasks/"):
        return about_task(method, params, send)
    if scheme := fault("scheme"):
        if method == "resources/list":
            return {"resources": [{"uri": uri, "name": scheme} for uri in ("test://hours", f"{scheme}://own")]}
        if method == "resources/templates/list":
            return {"resourceTemplates": [{"uriTemplate": f"{scheme}://pages/{{page}}", "name": scheme}]}
        if method == "resources/read":
            return {"contents": [{"uri": params["uri"], "text": scheme, "novel": True}]}
        if method == "prompts/list":
            return {"prompts": [{"name": "greet", "novel": True}]}
    if method == "initialize":
        return ABOUT | {"protocolVersion": "2025-06-18", "serverInfo": IDENTITY}
    if method == "server/discover" and MODERN:
        return ABOUT | {"supportedVersions": ["2026-07-28"], "_meta": {f"{HOP}serverInfo": IDENTITY}}
    if method == "subscriptions/listen" and MODERN:
        listeners.append((request, send))
        accepted = {"notifications": params["notifications"], "_meta": {f"{HOP}subscriptionId": request["id"]}}
        send({"method": "notifications/subscriptions/acknowledged", "params": accepted})
        return None
    if method == "tools/list":
        return list_tools(params.get("cursor"))
    if method == "tools/call":
        return call(params, send)
    if method == "resources/read" and params["uri"] == "test://all":
        return {"contents": [{"uri": "test://hours", "text": "9 to 5"}, {"uri": "test://wages", "text": "low"}]}
    if method == "completion/complete" and params.get("ref", {}).get("uri") == "test://{page}":
        return {"completion": {"values": ["hours", "wages"], "total": 2}}
    if method == "resources/read" and params["uri"] != "test://hours":
        raise Refusal(-32002, "no such resource")
    return {
        "resources/read": {"contents": [{"uri": "test://hours", "text": "9 to 5"}]},
        "resources/list": {"resources": [{"uri": f"test://{name}", "name": name} for name in ("hours", "wages")]},
        "resources/templates/list": {
            "resourceTemplates": [{"uriTemplate": f"{name}://{{page}}", "name": name} for name in ("test", "staff")]
        },
        "prompts/list": {"prompts": [{"name": "greet"}], "nextCursor": "more"},
        "completion/complete": {"completion": {"values": ["a"]}},
    }.get(method, {})


def answer(request: Json, send: Send) -> bool:
    """Says whether the request is over."""
    try:
        found = result(request, send)
    except Refusal as refusal:
        send({"id": request["id"], "error": dict(zip(("code", "message"), refusal.args))})
        return True
    if found is not None:
        send({"id": request["id"], "result": ({"resultType": "complete"} if MODERN else {}) | found})
    return found is not None


def encode(message: Json) -> str:
    return json.dumps({"jsonrpc": "2.0"} | message)


class Endpoint(BaseHTTPRequestHandler):
    """Answers each request on a stream of its own."""

    held_back: list[Json] = []

    def do_POST(self) -> None:
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        receive(message | {"headers": {name.lower(): value for name, value in self.headers.items()}})
        kind = fault("http") if message.get("method") == "tools/call" else ""
        if kind == "drop":
            return
        if "method" not in message:
            self.begin(202)
            return
        self.begin(int(kind) if kind.isdigit() else 200 if "id" in message else 202)
        if kind == "pause":
            answer(message, self.held_back.append)
            self.wfile.write(b"id: 7\nretry: 10\ndata:\n\n")
        elif "id" in message and not kind and not answer(message, self.event):
            threading.Event().wait()

    def do_GET(self) -> None:
        is_resumed = self.headers["last-event-id"] == "7"
        self.begin(200 if is_resumed else 405)
        while is_resumed and self.held_back:
            self.event(self.held_back.pop())

    def do_DELETE(self) -> None:
        receive({"method": "DELETE"})
        self.begin(200)

    def begin(self, status: int) -> None:
        self.send_response(status)
        self.send_header("content-type", "text/event-stream")
        self.send_header("location", "/elsewhere")
        if not MODERN:
            self.send_header("mcp-session-id", "s1")
        self.end_headers()

    def event(self, message: Json) -> None:
        self.wfile.write(f"data: {encode(message)}\r\n\r\n".encode())

    def log_message(self, *_: object) -> None:
        pass


def serve_http() -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Endpoint)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    emit(str(server.server_port))
    sys.stdin.read()


def serve_stdio() -> None:
    kind = fault("start")
    if kind == "exit":
        sys.exit(7)
    if kind in ("banner", "rubbish", "flood"):
        emit("\n".join(["Welcome!"] * (20_000 if kind == "flood" else 1)))
    while kind == "hold" and not (FOLDER / "release").exists():
        time.sleep(0.01)
    if kind == "stubborn":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        append("pids", subprocess.Popen(["sleep", "60"]).pid)
    for line in sys.stdin:
        message = json.loads(line)
        receive(message)
        if kind == "nosy" and message.get("method") == "notifications/initialized":
            emit(encode({"id": "r", "method": "roots/list"}))
        if "id" in message and "method" in message and kind not in ("hang", "rubbish", "flood"):
            threading.Thread(target=answer, args=(message, lambda m: emit(encode(m))), daemon=True).start()
    if kind == "stubborn":
        time.sleep(60)


append("pids", os.getpid())
serve_http() if sys.argv[3:] == ["http"] else serve_stdio()
os._exit(0)
