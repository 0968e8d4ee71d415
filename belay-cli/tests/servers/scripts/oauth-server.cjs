// A notes server behind the official SDK's authorization server, on a free loopback port. Every login is granted.
// It says where it listens on standard error, and ends when its input does.
//
// It appends what happens to `events` in its working folder, and files there steer it. An access token works only while
// `epoch` is as it was when the token was issued. `lifetime` is the `expires_in` that it announces. With `revoked`, no
// refresh token works. With `declined`, no login is granted.
"use strict";

const { randomUUID } = require("node:crypto");
const { appendFileSync, existsSync, readFileSync } = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");
const express = require("express");
const { DemoInMemoryAuthProvider } = require("@modelcontextprotocol/sdk/examples/server/demoInMemoryOAuthProvider.js");
const { InvalidGrantError, InvalidTokenError } = require("@modelcontextprotocol/sdk/server/auth/errors.js");
const { requireBearerAuth } = require("@modelcontextprotocol/sdk/server/auth/middleware/bearerAuth.js");
const router = require("@modelcontextprotocol/sdk/server/auth/router.js");
const { McpServer } = require("@modelcontextprotocol/sdk/server/mcp.js");
const { StreamableHTTPServerTransport } = require("@modelcontextprotocol/sdk/server/streamableHttp.js");
const { z } = require("zod");

/** @typedef {import("@modelcontextprotocol/sdk/shared/auth.js").OAuthClientInformationFull} Client */
/** @typedef {import("@modelcontextprotocol/sdk/shared/auth.js").OAuthTokens} Tokens */

const SCOPE = "notes";
let note = "first";

/** @type {(name: string) => string} */
const setting = (name) => (existsSync(name) ? readFileSync(name, "utf8") : "");
/** @type {(kind: string, detail: unknown) => void} */
const record = (kind, detail) => appendFileSync("events", `${kind} ${detail}\n`);

/** Adds refresh tokens that work once to the SDK's example, which has none. */
class Provider extends DemoInMemoryAuthProvider {
  /** @type {Map<string, string>} The epoch of each access token. */
  epochs = new Map();
  /** @type {Set<string>} */
  unspent = new Set();

  /** @param {Client} client @param {any} params @param {express.Response} response */
  async authorize(client, params, response) {
    const declined = `${params.redirectUri}?error=access_denied&state=${params.state}`;
    if (existsSync("declined")) return response.redirect(declined);
    record("scopes", params.scopes);
    // The SDK's handler has checked the URI, allowing for any port on loopback. The example does not allow for that.
    return super.authorize({ ...client, redirect_uris: [params.redirectUri] }, params, response);
  }

  /** @param {Client} client @param {string} code @returns {Promise<Tokens>} */
  async exchangeAuthorizationCode(client, code) {
    await super.exchangeAuthorizationCode(client, code);
    record("login", client.client_name);
    return this.issue();
  }

  /**
   * @param {Client} client @param {string} token @param {unknown} _scopes @param {URL} [resource]
   * @returns {Promise<Tokens>}
   */
  async exchangeRefreshToken(client, token, _scopes, resource) {
    record("refresh", client.client_name);
    // Long enough for other processes to arrive meanwhile.
    await sleep(100);
    const works = this.unspent.delete(token) && this.validateResource(resource) && !existsSync("revoked");
    if (!works) throw new InvalidGrantError(`${token} does not work`);
    return this.issue();
  }

  /** @param {string} token */
  async verifyAccessToken(token) {
    if (this.epochs.get(token) !== setting("epoch")) {
      record("refused", token);
      throw new InvalidTokenError(`${token} does not work`);
    }
    return { token, clientId: "any", scopes: [SCOPE], expiresAt: Date.now() / 1000 + 60 };
  }

  /** @returns {Tokens} */
  issue() {
    const [access_token, refresh_token] = [randomUUID(), randomUUID()];
    this.epochs.set(access_token, setting("epoch"));
    this.unspent.add(refresh_token);
    record("token", access_token);
    record("token", refresh_token);
    return { access_token, refresh_token, token_type: "bearer", expires_in: Number(setting("lifetime") || 3600) };
  }
}

/** @param {express.Request} request @param {express.Response} response */
async function serve(request, response) {
  const server = new McpServer({ name: "notes", version: "1" });
  const result = () => ({ content: [], structuredContent: { text: note } });
  server.registerTool("get", { annotations: { readOnlyHint: true } }, result);
  server.registerTool("put", { inputSchema: { text: z.string() } }, ({ text }) => {
    record("put", text);
    note = text;
    return result();
  });
  const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
  await server.connect(transport);
  await transport.handleRequest(request, response);
}

const app = express();
const http = app.listen(0, "127.0.0.1", () => {
  const issuerUrl = new URL(`http://127.0.0.1:${http.address().port}`);
  const resourceServerUrl = new URL("/mcp", issuerUrl);
  const provider = new Provider((resource) => resource?.href === resourceServerUrl.href);
  const redirect_uris = ["http://127.0.0.1/callback"];
  const byHand = { client_id: "by-hand", client_name: "By hand", client_secret: "sesame", redirect_uris };
  provider.clientsStore.registerClient(byHand);
  app.use(router.mcpAuthRouter({ provider, issuerUrl, resourceServerUrl, scopesSupported: [SCOPE] }));
  const resourceMetadataUrl = router.getOAuthProtectedResourceMetadataUrl(resourceServerUrl);
  app.use("/mcp", requireBearerAuth({ verifier: provider, requiredScopes: [SCOPE], resourceMetadataUrl }));
  app.post("/mcp", serve);
  app.all("/mcp", (_, response) => response.sendStatus(405));
  app.all("/other", (request, response) => {
    record("other", request.headers.authorization);
    response.sendStatus(401);
  });
  console.error(`listening on ${resourceServerUrl}`);
});
process.stdin.on("end", () => process.exit()).resume();
