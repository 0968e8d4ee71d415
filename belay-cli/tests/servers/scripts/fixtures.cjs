// The tools, resources and prompts that the MCP conformance suite calls by name.
"use strict";

const { setTimeout: sleep } = require("node:timers/promises");
const types = require("@modelcontextprotocol/sdk/types.js");

/** @typedef {types.ContentBlock} Block */
/** @typedef {import("@modelcontextprotocol/sdk/shared/protocol.js").RequestHandlerExtra<any, any>} Extra */
/**
 * @typedef {object} Tool
 * @property {(args: Record<string, any>, extra: Extra) => Block[] | Promise<Block[]>} run
 * @property {object} [inputSchema]
 * @property {"sampling" | "elicitation"} [needs] What the client must offer.
 */

// Only the signatures of a PNG and a WAV file: nothing decodes them.
const PNG = Buffer.from("\x89PNG\r\n\x1a\n", "latin1").toString("base64");
const WAV = Buffer.from("RIFF\x04\0\0\0WAVE", "latin1").toString("base64");
const PAUSE_MS = 50;

/** @type {Block} */
const image = { type: "image", data: PNG, mimeType: "image/png" };
/** @type {(text: string) => Block} */
const text = (text) => ({ type: "text", text });
/** @type {(uri: string) => Block} */
const embedded = (uri) => ({ type: "resource", resource: { uri, mimeType: "text/plain", text: "Embedded." } });
/** @type {(values: string[]) => { const: string, title: string }[]} */
const titled = (values) => values.map((value) => ({ const: value, title: value.toUpperCase() }));

/**
 * @param {Record<string, object>} properties The form's fields.
 * @returns {Tool}
 */
function eliciting(properties) {
  return {
    needs: "elicitation",
    run: async ({ message = "Fill this in." }, extra) => {
      const params = { message, requestedSchema: { type: "object", properties } };
      const answer = await extra.sendRequest({ method: "elicitation/create", params }, types.ElicitResultSchema);
      return [text(`Elicitation completed: ${JSON.stringify(answer)}`)];
    },
  };
}

/** @type {Record<string, Tool>} */
const tools = {
  test_simple_text: { run: () => [text("Simple text.")] },
  test_image_content: { run: () => [image] },
  test_audio_content: { run: () => [{ type: "audio", data: WAV, mimeType: "audio/wav" }] },
  test_embedded_resource: { run: () => [embedded("test://embedded-resource")] },
  test_multiple_content_types: { run: () => [text("Three kinds:"), image, embedded("test://mixed-content-resource")] },
  test_error_handling: { run: () => Promise.reject(new Error("this tool always fails")) },
  test_tool_with_logging: {
    run: async (_, extra) => {
      for (const data of ["Tool execution started", "Tool processing data", "Tool execution completed"]) {
        await extra.sendNotification({ method: "notifications/message", params: { level: "info", data } });
        await sleep(PAUSE_MS);
      }
      return [text("Logged.")];
    },
  },
  test_tool_with_progress: {
    run: async (_, extra) => {
      const progressToken = extra._meta?.progressToken;
      for (const progress of progressToken === undefined ? [] : [0, 50, 100]) {
        const params = { progressToken, progress, total: 100 };
        await extra.sendNotification({ method: "notifications/progress", params });
        await sleep(PAUSE_MS);
      }
      return [text("Progressed.")];
    },
  },
  test_reconnection: { run: () => [text("The stream stayed open.")] },
  test_sampling: {
    needs: "sampling",
    run: async ({ prompt }, extra) => {
      const params = { messages: [{ role: "user", content: text(prompt) }], maxTokens: 100 };
      const request = { method: "sampling/createMessage", params };
      const answer = await extra.sendRequest(request, types.CreateMessageResultSchema);
      return [text(`LLM response: ${JSON.stringify(answer.content)}`)];
    },
  },
  test_elicitation: eliciting({ username: { type: "string" }, email: { type: "string" } }),
  test_elicitation_sep1034_defaults: eliciting({
    name: { type: "string", default: "John Doe" },
    age: { type: "integer", default: 30 },
    score: { type: "number", default: 95.5 },
    status: { type: "string", enum: ["active", "inactive", "pending"], default: "active" },
    verified: { type: "boolean", default: true },
  }),
  test_elicitation_sep1330_enums: eliciting({
    untitledSingle: { type: "string", enum: ["option1", "option2", "option3"] },
    titledSingle: { type: "string", oneOf: titled(["value1", "value2", "value3"]) },
    legacyEnum: { type: "string", enum: ["opt1", "opt2", "opt3"], enumNames: ["One", "Two", "Three"] },
    untitledMulti: { type: "array", items: { type: "string", enum: ["option1", "option2", "option3"] } },
    titledMulti: { type: "array", items: { anyOf: titled(["value1", "value2", "value3"]) } },
  }),
  json_schema_2020_12_tool: {
    inputSchema: {
      $schema: "https://json-schema.org/draft/2020-12/schema",
      type: "object",
      $defs: { address: { type: "object", properties: { street: { type: "string" }, city: { type: "string" } } } },
      properties: { name: { type: "string" }, address: { $ref: "#/$defs/address" } },
      additionalProperties: false,
    },
    run: () => [text("Accepted.")],
  },
};

/** @type {Record<string, object>} */
const resources = {
  "test://static-text": { mimeType: "text/plain", text: "Static text." },
  "test://static-binary": { mimeType: "image/png", blob: PNG },
  "test://watched-resource": { mimeType: "text/plain", text: "Watched." },
};

/**
 * @param {string} uri
 * @returns {object | undefined} The contents, if the URI fits the one template.
 */
function templates(uri) {
  const id = /^test:\/\/template\/([^/]+)\/data$/.exec(uri)?.[1];
  return id === undefined ? undefined : { mimeType: "application/json", text: JSON.stringify({ id }) };
}

/** @type {Record<string, (args: Record<string, string>) => Block[]>} */
const prompts = {
  test_simple_prompt: () => [text("A simple prompt.")],
  test_prompt_with_arguments: ({ arg1, arg2 }) => [text(`arg1='${arg1}', arg2='${arg2}'`)],
  test_prompt_with_embedded_resource: ({ resourceUri }) => [embedded(resourceUri), text("Read this.")],
  test_prompt_with_image: () => [image, text("Look at this.")],
};

module.exports = { prompts, resources, templates, tools };
