"""An OpenAI-compatible server, which the test plays."""

import json
import re
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from pretend import boxed

from afcurl.rollout import endpoint


def number_in(body):
    return int(re.search(r"Say (\d+)", body["messages"][1]["content"])[1])


def saying(text, finish="stop", **more):
    choice = {"message": {"content": text, **more}, "finish_reason": finish}
    return 200, {"choices": [choice], "usage": {"completion_tokens": 40}}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(*self.server.listing)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/apply-template":
            self._send(*self.server.template)
            return
        self.server.requests.append(body | {"path": self.path, "key": self.headers["Authorization"]})
        self._send(*self.server.reply(body))

    def _send(self, status, content, headers=(), pause=0):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        with suppress(OSError):
            self.send_response(status)
            for header in (("Content-Length", len(data)), *headers):
                self.send_header(*header)
            self.end_headers()
            for piece in [bytes([byte]) for byte in data] if pause else [data]:
                self.wfile.write(piece)
                time.sleep(pause)

    def log_message(self, *_):
        pass


@contextmanager
def serving(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.requests, server.pauses = f"http://127.0.0.1:{server.server_port}/v1", [], []
        server.listing, server.reply = (200, {"data": [{"id": "m"}]}), lambda body: saying(boxed(number_in(body)))
        server.template = 404, ""
        monkeypatch.setattr(endpoint, "sleep", server.pauses.append)
        monkeypatch.delenv("AFCURL_API_KEY", raising=False)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
