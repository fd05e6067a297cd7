"""An MCP server without the SDK, as older ones behave. Its argument is `http` or `sse`."""

import json
import queue
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

sessions = set()
events = queue.Queue()
tools = ["give", "forget"]


def answer(request):
    given = request.get("params", {})
    reply = {"jsonrpc": "2.0", "id": request["id"]}
    match request["method"], given.get("name"):
        case "initialize", _:
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "plain", "version": "1"}}
            return reply | {"result": about | {"protocolVersion": "2025-06-18"}}
        case "tools/list", _:
            listed = [{"name": name, "inputSchema": {"type": "object"}} for name in tools]
            return reply | {"result": {"tools": listed}}
        case "tools/call", "forget":
            sessions.clear()
            tools.insert(0, "new")
            events.put({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
            return reply | {"result": {"content": []}}
        case "tools/call", _:
            return reply | {"result": given["arguments"]}
    return reply | {"error": {"code": -32601, "message": "Method not found"}}


class Handler(BaseHTTPRequestHandler):
    def start(self, status, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Mcp-Session-Id", "one")
        self.end_headers()

    def do_GET(self):
        self.start(200 if sys.argv[1] == "sse" else 405, "text/event-stream")
        self.wfile.write(b"event: endpoint\ndata: /messages\n\n")
        while sys.argv[1] == "sse":
            self.wfile.write(f"data: {json.dumps(events.get())}\n\n".encode())

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if request["method"] == "initialize":
            sessions.add("one")
        if sys.argv[1] == "sse":
            self.start(202 if self.path == "/messages" else 405)
            if self.path == "/messages" and "id" in request:
                events.put(answer(request))
        elif "id" not in request:
            self.start(202)
        elif self.headers["Mcp-Session-Id"] and not sessions:
            self.start(404)
        else:
            self.start(200)
            self.wfile.write(json.dumps(answer(request)).encode())


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
