// The MCP SDK's client: prints the tools that it is offered, and what came of each call.
// usage: node client.js URL TOOL...
"use strict";
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const http = require("@modelcontextprotocol/sdk/client/streamableHttp.js");

async function main(url, ...tools) {
  const client = new Client({ name: "peer", version: "1" });
  const transport = new http.StreamableHTTPClientTransport(new URL(url));
  await client.connect(transport);
  console.log((await client.listTools()).tools.map((tool) => tool.name).join(" "));
  for (const name of tools) {
    const call = client.callTool({ name, arguments: { title: "Hello" } });
    console.log(await call.then((result) => result.content[0].text).catch((error) => error.message));
  }
  await transport.terminateSession();
  await client.close();
}

main(...process.argv.slice(2));
