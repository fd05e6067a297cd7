"""A stand-in for the Hugging Face Hub on loopback, for the real client to talk to."""

import hashlib
import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

COMMIT = "a" * 40


class Traffic(list):
    """The files that were asked about. Its attributes make the server misbehave."""

    honours_ranges = True
    drops_after = None

    def __init__(self):
        super().__init__()
        self.starts = []
        """The first byte that each download asked for."""


@contextmanager
def hub(repositories, cache):
    """Serves {repository: {file: bytes}}. Gives the client's environment, and its `Traffic`."""
    fetched = Traffic()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0].removeprefix("/api/models").strip("/")
            name, _, file = path.partition("/resolve/main/")
            files = repositories.get(name)
            if not name:  # A search, which finds those whose README names what it asks for.
                (wanted,) = parse_qs(self.path.partition("?")[2])["filter"]
                found = [
                    n for n, f in repositories.items() if f.get("README.md") == wanted.encode()
                ]
                self._send(200, json.dumps([{"id": n, "downloads": 7} for n in found]).encode(), {})
            elif files is None:
                code = "GatedRepo" if "gated" in name else "RepoNotFound"
                self._send(403 if "gated" in name else 404, b"{}", {"X-Error-Code": code})
            elif file:
                fetched.append(file)
                tag = hashlib.sha256(files[file]).hexdigest()
                headers = {"ETag": f'"{tag}"', "X-Repo-Commit": COMMIT}
                start = int(self.headers.get("Range", "bytes=0-")[6:-1])
                fetched.starts += [start] * (self.command == "GET")
                start *= fetched.honours_ranges
                self._send(206 if start else 200, files[file][start:], headers, fetched.drops_after)
            else:
                siblings = [{"rfilename": file} for file in files]
                self._send(
                    200, json.dumps({"id": name, "sha": COMMIT, "siblings": siblings}).encode(), {}
                )

        do_HEAD = do_GET

        def _send(self, status, body, headers, limit=None):
            self.send_response(status)
            for key, value in (headers | {"Content-Length": str(len(body))}).items():
                self.send_header(key, value)
            self.end_headers()
            if self.command == "GET":
                with suppress(OSError):
                    self.wfile.write(body[:limit])

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield (
            {
                "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
                "HF_HOME": str(cache),
                "HF_HUB_CACHE": str(cache / "hub"),
            },
            fetched,
        )
    finally:
        server.shutdown()
        server.server_close()
