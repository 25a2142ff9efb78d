// graphql-js at /graphql, and the MCP SDK at /events and /json. It prints what it runs.
// usage: node server.js ADDRESS CERTIFICATE KEY
"use strict";
const crypto = require("crypto");
const fs = require("fs");
const https = require("https");
const { text } = require("stream/consumers");
const { buildSchema, graphql } = require("graphql");
const { McpServer } = require("@modelcontextprotocol/sdk/server/mcp.js");
const http = require("@modelcontextprotocol/sdk/server/streamableHttp.js");

const [address, certificate, key] = process.argv.slice(2);
const run = (name) => fs.writeSync(1, `${name}\n`) && name;
const schema = buildSchema(`
  type Query { viewer(text: String): String }
  type Mutation { open(text: String): String, comment(text: String): String }`);
const rootValue = { viewer: () => run("viewer"), open: () => run("open"), comment: () => run("comment") };
const sessions = new Map();

async function serveGraphql(request, response) {
  const { query: source, operationName } = JSON.parse(await text(request));
  response.end(JSON.stringify(await graphql({ schema, source, rootValue, operationName })));
}

async function serveMcp(request, response) {
  let transport = sessions.get(request.headers["mcp-session-id"]);
  if (!transport) {
    const server = new McpServer({ name: "peer", version: "1" });
    for (const name of ["search", "create_issue", "delete_repository"])
      server.registerTool(name, {}, () => ({ content: [{ type: "text", text: run(name) }] }));
    transport = new http.StreamableHTTPServerTransport({
      sessionIdGenerator: crypto.randomUUID,
      enableJsonResponse: request.url === "/json",
      onsessioninitialized: (id) => sessions.set(id, transport),
    });
    await server.connect(transport);
  }
  await transport.handleRequest(request, response);
}

https
  .createServer({ cert: fs.readFileSync(certificate), key: fs.readFileSync(key) }, (request, response) =>
    (request.url === "/graphql" ? serveGraphql : serveMcp)(request, response),
  )
  .listen(443, address);
