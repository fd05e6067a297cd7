"""A server on loopback whose responses are written by the test."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from chatui.backends.endpoint import parse_endpoint
from chatui.conversation.conversation import Conversation
from tests.support.chats import chat_on
from tests.support.scripted import Scripted

SYSTEM = "You are a helpful assistant."
OLLAMA = {
    "/api/ps": {"models": [{"name": "m", "context_length": 4096}]},
    "/api/show": {"details": {}},
}


def chat_with(url, system=SYSTEM, **flags):
    return chat_on(Scripted(), parse_endpoint(url), {"temp": 0} | flags, Conversation(system))


@contextmanager
def canned(models, *responses, pages=()):
    """Each response is a status, a body and maybe headers. Gives the address and the bodies sent.

    `pages` has the JSON of other paths, or a function that gives a response. A response's body can
    be a list of pieces, among which an event is waited for. It also works as a proxy to itself.
    """
    bodies, pending = [], list(responses)
    listing = {"data": [{"id": name} if isinstance(name, str) else name for name in models]}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = urlsplit(self.path)._replace(scheme="", netloc="").geturl()
            page = ({"/v1/models": listing} | dict(pages)).get(path)
            self.reply(
                *page() if callable(page) else (404 if page is None else 200, json.dumps(page))
            )

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path == "/api/show":
                self.do_GET()
            elif self.path == "/api/chat" and not body["messages"]:  # Ollama only loads the model.
                self.reply(200, "{}")
            else:
                bodies.append(body)
                self.reply(*pending.pop(0))

        def reply(self, status, body, headers=()):
            self.send_response(status)
            for header in dict(headers).items():
                self.send_header(*header)
            self.end_headers()
            for piece in [body] if isinstance(body, str) else body:
                self.wfile.write(piece.encode()) if isinstance(piece, str) else piece.wait(60)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.server_port}/v1", bodies
        finally:
            listener.shutdown()  # Else its thread would spin on the closed socket for good.


def ollama_stream(*messages, **figures):
    lines = [{"message": message, "done": False} for message in messages]
    lines.append({"message": {}, "done": True, "done_reason": "stop", **figures})
    return 200, "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)


def stream(*deltas, end="data: [DONE]\n\n"):
    chunks = (json.dumps({"choices": [{"delta": delta}]}, ensure_ascii=False) for delta in deltas)
    return 200, ": ping\r\n\r\n" + "".join(f"data: {chunk}\r\n\r\n" for chunk in chunks) + end
