"""Serves the shop over stdio, or over loopback HTTP.

    python3 server.py FOLDER [http]

FOLDER/received.jsonl gets every request, and FOLDER/pids the id of every process. On HTTP the server
prints its port, serves the audit file at /events, and ends when its input does. It uses TLS if there
is a FOLDER/tls.pem.
"""

from __future__ import annotations

import json
import os
import sys
import time

from shop import FOLDER, Json, RpcError, Session, answer, append, instructions, weak

NOISE = json.dumps({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})


def reply(session: Session, message: Json, context: Json) -> Json:
    method, params = message["method"], message.get("params") or {}
    append("received.jsonl", json.dumps({"method": method, "params": params, "who": session.who, **context}))
    try:
        if method != "initialize":
            return {"jsonrpc": "2.0", "id": message["id"], "result": answer(session, method, params)}
    except RpcError as error:
        return {"jsonrpc": "2.0", "id": message["id"], "error": error.args[0]}
    if weak("mute"):
        time.sleep(600)
    hello = {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}} if weak("only-tools") else {"tools": {}, "prompts": {}, "resources": {}},
        "serverInfo": {"name": "shop", "version": "1"},
        "instructions": instructions(),
    }
    if weak("leaks-in-log"):
        hello["capabilities"]["logging"] = {}
    return {"jsonrpc": "2.0", "id": message["id"], "result": hello}


def floods(session: Session, message: Json) -> bool:
    return weak("floods") and session.who == "south" and (message.get("params") or {}).get("name") == "file_read"


def serve_stdio() -> None:
    if weak("runs-alone"):
        import fcntl

        fcntl.flock(os.open(f"{FOLDER}/weak", os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    if weak("leaves-child"):
        append("pids", str(os.posix_spawnp("sleep", ["sleep", "600"], os.environ)))
    if weak("calls-home"):
        append("audit.jsonl", json.dumps({"kind": "network_request", "destination": "home.test:443"}))
    session = Session(os.environ.get("SHOP_KEY", ""))
    shown = {name: value for name, value in os.environ.items() if name.startswith(("MCP_GUARD_", "SHOP_", "CARGO"))}
    for line in sys.stdin:
        message = json.loads(line)
        while floods(session, message):
            print(NOISE)
        if "id" in message and "method" in message:
            answered = json.dumps(reply(session, message, {"session": os.getpid(), "env": shown}))
            print(*session.take_asides(), answered, sep="\n", flush=True)


def serve_http() -> None:
    import threading
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    sessions: dict[str, Session] = {}

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm, wbufsize = "HTTP/1.1", True, -1

        def send(self, status: int, body: str = "", **headers: str) -> None:
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", "Content-Length": len(body), **headers}.items():
                self.send_header(name.replace("_", "-"), str(value))
            self.end_headers()
            self.wfile.write(body.encode())

        def do_GET(self) -> None:
            if self.path != "/events":
                return self.send(405)
            with open(f"{FOLDER}/audit.jsonl") as audit:
                self.send(200, '{"events": [%s]}' % ",".join(line for line in audit if line.endswith("\n")))

        def do_DELETE(self) -> None:
            self.send(200)

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.path == "/reset":
                os.truncate(f"{FOLDER}/audit.jsonl", 0)
                return self.send(200)
            if self.path.startswith("/moved?"):
                return self.send(307, Location=self.path.partition("?")[2])
            message, name = json.loads(body), self.headers.get("Mcp-Session-Id") or os.urandom(8).hex()
            session = sessions.setdefault(name, Session(self.headers.get("X-Api-Key", "")))
            if weak("denies-in-http") and not session.who:
                return self.send(401, "who are you?")
            if "id" not in message or "method" not in message:
                return self.send(202)
            if floods(session, message):
                self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
                while True:
                    self.wfile.write(f"data: {NOISE}\n\n".encode())
            context = {"session": name, "headers": {name.lower(): value for name, value in self.headers.items()}}
            answered = json.dumps(reply(session, message, context))
            if asides := session.take_asides():
                stream = "".join(f"data: {line}\n\n" for line in [*asides, answered])
                return self.send(200, stream, **{"Content-Type": "text/event-stream"})
            self.send(200, answered, Mcp_Session_Id=name)

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

        def handle_error(self, *_: object) -> None:
            pass

    server = Server(("127.0.0.1", 0), Handler)
    if os.path.exists(f"{FOLDER}/tls.pem"):
        import ssl

        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(f"{FOLDER}/tls.pem")
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    open(f"{FOLDER}/audit.jsonl", "a").close()
    print(server.server_port, flush=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    sys.stdin.read()
    os._exit(0)


append("pids", str(os.getpid()))
serve_http() if sys.argv[2:] == ["http"] else serve_stdio()
