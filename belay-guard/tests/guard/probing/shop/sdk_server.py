"""Serves the shop with the official Python SDK 1.x, for `scripts/compare-guard`. It starts as server.py does."""

import logging
import os
import socket
import sys
import warnings
from weakref import WeakKeyDictionary

import anyio
import uvicorn
from mcp import types
from mcp.server.fastmcp import FastMCP
from shop import FOLDER, Session, answer
from starlette.requests import Request
from starlette.responses import Response

logging.disable()
warnings.simplefilter("ignore")
app = FastMCP("shop")
server = app._mcp_server
sessions: WeakKeyDictionary[object, Session] = WeakKeyDictionary()


async def handle(request: types.Request) -> types.ServerResult:
    context = server.request_context
    key = context.request.headers.get("x-api-key", "") if context.request else os.environ.get("SHOP_KEY", "")
    session = sessions.setdefault(context.session, Session(key))
    params = request.params.model_dump(by_alias=True, exclude_none=True) if request.params else {}
    return types.ServerResult.model_validate(answer(session, request.method, params))


for kind in ("CallTool", "ListTools", "ListPrompts", "GetPrompt", "ListResources", "ListResourceTemplates"):
    server.request_handlers[getattr(types, f"{kind}Request")] = handle


@app.custom_route("/events", ["GET"])
async def events(_: Request) -> Response:
    with open(f"{FOLDER}/audit.jsonl") as audit:
        return Response(f"[{','.join(audit)}]")


@app.custom_route("/reset", ["POST"])
async def reset(_: Request) -> Response:
    os.truncate(f"{FOLDER}/audit.jsonl", 0)
    return Response()


async def serve_http() -> None:
    open(f"{FOLDER}/audit.jsonl", "a").close()
    listener = socket.socket(proto=socket.IPPROTO_TCP)
    listener.bind(("127.0.0.1", 0))
    web = uvicorn.Server(uvicorn.Config(app.streamable_http_app(), log_level="critical"))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(web.serve, [listener])
        while not web.started:
            await anyio.sleep(0.01)
        print(listener.getsockname()[1], flush=True)


anyio.run(serve_http if sys.argv[2:] == ["http"] else app.run_stdio_async)
