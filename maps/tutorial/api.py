"""A stand-in for a REST API, which prints each request: python3 api.py [TEXT]

It answers 422 to a body that has TEXT in it, and an empty list to anything else.
"""

from __future__ import annotations

import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ADDRESS = ("127.0.0.1", 9090)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        status, reply = (422, b"no such order") if any(text in body for text in sys.argv[1:]) else (200, b"[]")
        print(status, self.command, self.path, body, flush=True)
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else reply)

    do_GET = do_HEAD = do_OPTIONS = do_POST = do_PUT = answer


server = ThreadingHTTPServer(ADDRESS, Handler)
print("the API is running", flush=True)
server.serve_forever()
