// One application, served by Node in HTTP/1.1 only and in HTTP/2 only, on ports 80 and 443.
// usage: node app.js DIRECTORY HTTP1_ADDRESS HTTP2_ADDRESS
"use strict";
const crypto = require("crypto");
const fs = require("fs");
const http = require("http");
const http2 = require("http2");
const https = require("https");

const [directory, http1Address, http2Address] = process.argv.slice(2);
const logFile = fs.openSync(`${directory}/app.log`, "a");
const subscribers = new Set();

function log(record) {
  fs.writeSync(logFile, JSON.stringify(record) + "\n");
}

// Any other path: what arrived, as JSON, and the body's digest again in a trailer.
function describe(request, response) {
  const hash = crypto.createHash("sha256");
  let size = 0;
  request.on("data", (piece) => {
    size += piece.length;
    hash.update(piece);
  });
  request.on("end", () => {
    if (request.aborted) return;
    const { method, url: uri, headers, trailers } = request;
    const sha256 = hash.digest("hex");
    response.write(JSON.stringify({ method, uri, headers, trailers, size, sha256 }));
    response.addTrailers({ "x-sha256": sha256 });
    response.end();
  });
}

// Each takes the rest of the path. "?sized" adds a Content-Length.
const routes = {
  files(request, response, name, sized) {
    const path = `${directory}/files/${name}`;
    if (sized) response.setHeader("content-length", fs.statSync(path).size);
    const file = fs.createReadStream(path);
    response.on("close", () => file.destroy());
    file.pipe(response);
  },

  // Server-sent events: "open", then one for each request to /announce/TEXT.
  events(request, response) {
    response.setHeader("content-type", "text/event-stream");
    response.write("data: open\n\n");
    subscribers.add(response);
    response.on("close", () => {
      subscribers.delete(response);
      log({ closed: request.url });
    });
  },

  announce(request, response, text) {
    for (const subscriber of subscribers) subscriber.write(`data: ${text}\n\n`);
    response.end();
  },

  // Neither reads nor answers.
  stall() {},

  // Answers without waiting for the body.
  early(request, response) {
    response.statusCode = 413;
    response.end("too large\n");
  },

  // Answers, and then leaves: HTTP/1.1 without notice, HTTP/2 with GOAWAY.
  last(request, response) {
    const { socket, stream } = request;
    const session = stream?.session;
    (session ?? socket).on("close", () => log({ closed: request.url }));
    response.end("bye\n", () => (session ? session.close() : socket.end()));
  },

  // Part of a response, and then the end of the /cut/connection or of the /cut/stream.
  cut(request, response, what, sized) {
    if (sized) response.setHeader("content-length", 1000);
    response.write("the first part", () => {
      if (!request.stream) request.socket.end();
      else if (what === "stream") request.stream.destroy(new Error("cut"));
      else request.stream.session.destroy();
    });
  },

  page(request, response, name) {
    response.setHeader("content-type", "text/html");
    routes.files(request, response, name);
  },
};

function logRequest(request) {
  log({
    method: request.method,
    host: request.headers[":authority"] ?? request.headers.host,
    uri: request.url,
    protocol: `HTTP/${request.httpVersion}`,
    connection: request.socket.remotePort,
    authorization: request.headers.authorization,
  });
}

function onRequest(request, response) {
  logRequest(request);
  const [path, query] = request.url.split("?");
  const [, first, rest] = path.split("/");
  const route = Object.hasOwn(routes, first) ? routes[first] : describe;
  route(request, response, rest, query === "sized");
}

function onExpect(request, response) {
  if (request.url !== "/early") response.writeContinue();
  onRequest(request, response);
}

const tls = {
  key: fs.readFileSync(`${directory}/server.key`),
  cert: fs.readFileSync(`${directory}/server.pem`),
};
const servers = [
  [http.createServer(), http1Address, 80],
  [https.createServer(tls), http1Address, 443],
  [http2.createServer(), http2Address, 80],
  [http2.createSecureServer(tls), http2Address, 443],
];
for (const [server, address, port] of servers) {
  server.keepAliveTimeout = 0;
  server.on("request", onRequest).on("checkContinue", onExpect).listen(port, address);
}
