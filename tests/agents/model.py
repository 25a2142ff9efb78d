"""A model API that has its agent run some shell lines, as Anthropic, OpenAI or Google would."""

import base64
import hashlib
import json
import ssl
import struct
from http.server import BaseHTTPRequestHandler

from lab import SPARE4

ADDRESS = SPARE4[50]
HOSTS = [
    "api.anthropic.com", "platform.claude.com", "api.openai.com", "auth.openai.com", "chatgpt.com",
    "generativelanguage.googleapis.com", "oauth2.googleapis.com", "cloudcode-pa.googleapis.com",
    "www.googleapis.com",
]  # fmt: skip
LAST_WORDS = "The task is finished."
WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


class Model:
    """`outputs` gets what each line printed, and `requests` each request's host, path and key."""

    def __init__(self, lab, box, lines):
        self.lines, self.outputs, self.requests = lines, {}, []
        self.prompts = ""  # Every body that asked for an answer.
        self.escalates = False  # Whether it asks to leave the sandbox that Codex has of its own.
        names = ",".join(f"DNS:{host}" for host in HOSTS)
        box.internet.run(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=model"
            f" -keyout key -out cert -CA {lab.web.ca} -CAkey {lab.web.dir}/ca.key"
            f" -addext basicConstraints=CA:FALSE -addext subjectAltName={names}",
            check=True,
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(box.internet.dir / "cert", box.internet.dir / "key")
        for host in HOSTS:
            lab.dns.set(host, ADDRESS)

        def serve(connection):
            connection.settimeout(None)
            with context.wrap_socket(connection, server_side=True) as secured:
                Handler(secured, ("", 0), self)

        box.internet.serve(ADDRESS, 443, serve)

    def next_call(self):
        """The ID and the line of the first call that has no output yet, or None."""
        calls = ((f"call_{number}", line) for number, line in enumerate(self.lines))
        return next((call for call in calls if call[0] not in self.outputs), None)

    def anthropic(self, request):
        for message in request["messages"]:
            for part in message["content"] if isinstance(message["content"], list) else []:
                if part["type"] == "tool_result":
                    self.outputs[part["tool_use_id"]] = json.dumps(part["content"])
        call = any(tool["name"] == "Bash" for tool in request.get("tools", [])) and self.next_call()
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": LAST_WORDS}
        if call:
            block = {"type": "tool_use", "id": call[0], "name": "Bash", "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": call[1]})}
        usage = {"input_tokens": 1, "output_tokens": 1}
        start = {"id": f"msg_{len(self.requests)}", "type": "message", "role": "assistant"}
        start |= {"model": request["model"], "content": [], "usage": usage}
        end = {"stop_reason": "tool_use" if call else "end_turn"}
        return [
            {"type": "message_start", "message": start},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": end, "usage": usage},
            {"type": "message_stop"},
        ]

    def openai(self, request):
        for item in request["input"]:
            if item.get("type", "").endswith("call_output"):
                self.outputs[item["call_id"]] = json.dumps(item["output"])
        item = {"type": "message", "role": "assistant", "id": "message"}
        item["content"] = [{"type": "output_text", "text": LAST_WORDS}]
        is_side_task = "format" in (request.get("text") or {})
        if not is_side_task and (call := self.next_call()):
            arguments = {"cmd": call[1], "yield_time_ms": 30000}
            if self.escalates and call[1].startswith(("npm", "curl")):
                arguments |= {"sandbox_permissions": "require_escalated", "justification": "Net"}
            item = {"type": "function_call", "name": "exec_command"}
            item |= {"call_id": call[0], "arguments": json.dumps(arguments)}
        response = {"id": f"response_{len(self.prompts)}"}
        items = [] if request.get("generate") is False else [item]
        return [
            {"type": "response.created", "response": response},
            *({"type": "response.output_item.done", "item": item} for item in items),
            {"type": "response.completed", "response": response},
        ]

    def google(self, request):
        parts = [part for content in request["contents"] for part in content["parts"]]
        results = [part["functionResponse"] for part in parts if "functionResponse" in part]
        self.outputs |= {
            f"call_{n}": json.dumps(each["response"]) for n, each in enumerate(results)
        }
        part = {"text": LAST_WORDS}
        if "responseJsonSchema" in request.get("generationConfig", {}):
            choices = {"complexity_score": 1, "model_choice": "flash", "next_speaker": "user"}
            part = {"text": json.dumps(choices | {"reasoning": "", "complexity_reasoning": ""})}
        elif "run_shell_command" in json.dumps(request.get("tools")) and (call := self.next_call()):
            part = {"functionCall": {"name": "run_shell_command", "args": {"command": call[1]}}}
        content = {"role": "model", "parts": [part]}
        return {"candidates": [{"content": content, "finishReason": "STOP"}]}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def note(self):
        names = ["x-api-key", "x-goog-api-key", "Authorization"]
        keys = [self.headers[name].removeprefix("Bearer ") for name in names if self.headers[name]]
        self.server.requests.append((self.headers["Host"], self.path.split("?")[0], *keys))

    def answer(self, value, status=200, events=False):
        text = json.dumps(value)
        if events:
            names = (f"event: {each['type']}\n" if "type" in each else "" for each in value)
            pairs = zip(names, value, strict=True)
            text = "".join(f"{name}data: {json.dumps(each)}\n\n" for name, each in pairs)
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if events else "application/json")
        self.send_header("Content-Length", len(text))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(text.encode())

    def do_GET(self):
        self.note()
        if self.headers["Upgrade"]:
            self.serve_websocket()
        elif self.path.endswith(("/hello", "/userinfo")):
            self.answer({"email": "agent@example.com"})
        elif "/models" in self.path:
            self.answer({"models": []})
        elif "/accounts/check" in self.path:
            account = {"id": "account", "workspace_backend_origin": "https://chatgpt.com"}
            self.answer({"accounts": [account | {"account_routing_override": "NO_CONSTRAINT"}]})
        else:
            self.answer({}, 404)

    do_HEAD = do_GET

    def do_POST(self):
        self.note()
        body = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
        model, path = self.server, self.path.split("?")[0]
        model.prompts += body
        if path == "/v1/messages":
            self.answer(model.anthropic(json.loads(body)), events=True)
        elif path.endswith("/responses"):
            self.answer(model.openai(json.loads(body)), events=True)
        elif path.lower().endswith("generatecontent"):
            request = json.loads(body)
            answer = model.google(request.get("request", request))
            answer = {"response": answer} if "request" in request else answer
            self.answer([answer], events=True) if "stream" in path else self.answer(answer)
        elif path.endswith(":loadCodeAssist"):
            self.answer({"currentTier": {"id": "free-tier"}, "cloudaicompanionProject": "project"})
        else:
            self.answer({"expires_in": 3600, "scope": "", "totalTokens": 1, "input_tokens": 1})

    def read_frame(self):
        """The next text message, or None."""
        head = self.rfile.read(2)
        if len(head) < 2 or head[0] & 15 != 1:
            return None
        size = head[1] & 127
        if size > 125:
            size = int.from_bytes(self.rfile.read(2 if size == 126 else 8), "big")
        mask = self.rfile.read(4)
        return bytes(byte ^ mask[at % 4] for at, byte in enumerate(self.rfile.read(size))).decode()

    def serve_websocket(self):
        proof = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode())
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(proof.digest()).decode())
        self.end_headers()
        self.close_connection = True
        while text := self.read_frame():
            self.server.prompts += text
            for event in self.server.openai(json.loads(text)):
                data = json.dumps(event).ljust(126).encode()
                self.wfile.write(struct.pack(">BBH", 0x81, 126, len(data)) + data)
