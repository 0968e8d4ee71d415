// Serves what the MCP conformance suite asks for, over Streamable HTTP on a free loopback port.
// It says where on standard error, and ends when its input does.
"use strict";

const { randomUUID } = require("node:crypto");
const { createServer } = require("node:http");
const { InMemoryEventStore } = require("@modelcontextprotocol/sdk/examples/shared/inMemoryEventStore.js");
const { Server } = require("@modelcontextprotocol/sdk/server/index.js");
const { StreamableHTTPServerTransport } = require("@modelcontextprotocol/sdk/server/streamableHttp.js");
const types = require("@modelcontextprotocol/sdk/types.js");
const { prompts, resources, templates, tools } = require("./fixtures.cjs");

const LOOPBACK = /^(http:\/\/)?(127\.0\.0\.1|localhost)(:\d+)?$/;
const UNPRIMED = "2025-03-26";

/** @type {Map<string, StreamableHTTPServerTransport>} */
const sessions = new Map();

/**
 * @template T
 * @param {Record<string, T>} table
 * @param {string} name
 * @returns {T}
 */
function find(table, name) {
  if (!Object.hasOwn(table, name)) throw new types.McpError(types.ErrorCode.InvalidParams, `there is no ${name}`);
  return table[name];
}

/** @returns {Server} */
function newServer() {
  const capabilities = { tools: {}, resources: { subscribe: true }, prompts: {}, completions: {}, logging: {} };
  const server = new Server({ name: "fixture", version: "1" }, { capabilities });
  server.setRequestHandler(types.ListToolsRequestSchema, () => ({
    tools: Object.entries(tools).map(([name, { inputSchema = { type: "object" } }]) => {
      // The hint lets Belay run them as reads, without contracts.
      return { name, description: name, inputSchema, annotations: { readOnlyHint: true } };
    }),
  }));
  server.setRequestHandler(types.CallToolRequestSchema, async ({ params }, extra) => {
    const tool = find(tools, params.name);
    try {
      const offered = server.getClientCapabilities() ?? {};
      if (tool.needs && !offered[tool.needs]) throw new Error(`the client does not offer ${tool.needs}`);
      return { content: await tool.run(params.arguments ?? {}, extra) };
    } catch (error) {
      return { isError: true, content: [{ type: "text", text: String(error) }] };
    }
  });
  server.setRequestHandler(types.ListResourcesRequestSchema, () => ({
    resources: Object.keys(resources).map((uri) => ({ uri, name: uri, description: uri })),
  }));
  server.setRequestHandler(types.ReadResourceRequestSchema, ({ params: { uri } }) => ({
    contents: [{ uri, ...(templates(uri) ?? find(resources, uri)) }],
  }));
  server.setRequestHandler(types.SubscribeRequestSchema, () => ({}));
  server.setRequestHandler(types.UnsubscribeRequestSchema, () => ({}));
  server.setRequestHandler(types.ListPromptsRequestSchema, () => ({
    prompts: Object.keys(prompts).map((name) => ({ name, description: name })),
  }));
  server.setRequestHandler(types.GetPromptRequestSchema, ({ params }) => ({
    messages: find(prompts, params.name)(params.arguments ?? {}).map((content) => ({ role: "user", content })),
  }));
  server.setRequestHandler(types.CompleteRequestSchema, () => ({ completion: { values: ["paris", "park"] } }));
  return server;
}

/** @returns {Promise<StreamableHTTPServerTransport>} */
async function newSession() {
  const transport = new StreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    eventStore: new InMemoryEventStore(),
    retryInterval: 1000,
    onsessioninitialized: (id) => void sessions.set(id, transport),
  });
  await newServer().connect(transport);
  return transport;
}

const http = createServer(async (request, response) => {
  const { host = "", origin = host, "mcp-session-id": id } = request.headers;
  if (!LOOPBACK.test(host) || !LOOPBACK.test(origin)) return void response.writeHead(403).end();
  const transport = id === undefined ? await newSession() : sessions.get(String(id));
  if (!transport) return void response.writeHead(404).end();
  // The suite agrees on the newest revision, and then names an older one, for which the SDK primes no stream.
  if (request.headers["mcp-protocol-version"] === UNPRIMED) {
    request.headers["mcp-protocol-version"] = types.LATEST_PROTOCOL_VERSION;
    request.rawHeaders = request.rawHeaders.map((part) => (part === UNPRIMED ? types.LATEST_PROTOCOL_VERSION : part));
  }
  await transport.handleRequest(request, response);
});
http.listen(0, "127.0.0.1", () => console.error(`listening on http://127.0.0.1:${http.address().port}/mcp`));
process.stdin.on("end", () => process.exit()).resume();
