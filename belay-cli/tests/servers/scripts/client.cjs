// Carries out a plan with the official TypeScript client, and prints what it saw.
// Usage: client.cjs PLAN
"use strict";

const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");

/** @typedef {{ method: string, params: any }} PlannedRequest */
/** @typedef {{ result: object, progress: number[] }} Answer */

/**
 * Uses the client's own method for a request, since that is where it checks the answer.
 * @param {Client} client
 * @param {PlannedRequest} request
 * @returns {Promise<Answer>}
 */
async function send(client, { method, params }) {
  /** @type {number[]} */
  const progress = [];
  /** @type {Record<string, () => Promise<object>>} */
  const senders = {
    "tools/list": () => client.listTools(),
    "tools/call": () => client.callTool(params, undefined, { onprogress: (report) => progress.push(report.progress) }),
    "resources/list": () => client.listResources(),
    "resources/templates/list": () => client.listResourceTemplates(),
    "resources/read": () => client.readResource(params),
    "prompts/list": () => client.listPrompts(),
    "prompts/get": () => client.getPrompt(params),
    "completion/complete": () => client.complete(params),
  };
  return { result: await senders[method](), progress };
}

/** @returns {Promise<void>} */
async function main() {
  /** @type {{ server: string[], requests: PlannedRequest[] }} */
  const { server, requests } = JSON.parse(process.argv[2]);
  /** @type {{ version?: string, answers: Answer[] }} */
  const seen = { answers: [] };
  const transport = Object.assign(new StdioClientTransport({ command: server[0], args: server.slice(1) }), {
    /** @type {(version: string) => void} The client tells the agreed version to its transport alone. */
    setProtocolVersion: (version) => void (seen.version = version),
  });
  const client = new Client({ name: "typescript-test", version: "1" });
  try {
    await client.connect(transport);
    for (const request of requests) {
      seen.answers.push(await send(client, request));
    }
  } finally {
    await client.close();
  }
  console.log(JSON.stringify(seen));
}

main();
