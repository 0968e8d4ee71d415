"""Carries out a plan with the official Python client, and prints what it saw.

Usage: client.py legacy|auto PLAN
"""

import asyncio
import json
import sys
from collections.abc import Awaitable, Callable
from typing import Any

from mcp import Client, StdioServerParameters
from mcp.types import PromptReference
from pydantic import BaseModel


async def send(client: Client, method: str, params: dict[str, Any]) -> dict[str, Any]:
    """Uses the client's own method for a request, since that is where it checks the answer."""
    reports: list[float] = []

    async def note(progress: float, total: float | None, message: str | None) -> None:
        reports.append(progress)

    senders: dict[str, Callable[[], Awaitable[BaseModel]]] = {
        "tools/list": client.list_tools,
        "tools/call": lambda: client.call_tool(params["name"], params["arguments"], progress_callback=note),
        "resources/list": client.list_resources,
        "resources/templates/list": client.list_resource_templates,
        "resources/read": lambda: client.read_resource(params["uri"]),
        "prompts/list": client.list_prompts,
        "prompts/get": lambda: client.get_prompt(params["name"], params["arguments"]),
        "completion/complete": lambda: client.complete(PromptReference(**params["ref"]), params["argument"]),
    }
    result = await senders[method]()
    return {"result": result.model_dump(mode="json", by_alias=True, exclude_none=True), "progress": reports}


async def main(mode: str, plan: dict[str, Any]) -> None:
    command, *args = plan["server"]
    server = StdioServerParameters(command=command, args=args)
    async with Client(server, mode=mode, read_timeout_seconds=180) as client:
        answers = [await send(client, **request) for request in plan["requests"]]
        print(json.dumps({"version": client.protocol_version, "answers": answers}))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], json.loads(sys.argv[2])))
