"""An HTTP and an SMTP server on loopback, which record the notifications that they receive."""

import email
import email.policy
import json
import socketserver
import threading
from http.server import BaseHTTPRequestHandler
from typing import NamedTuple

SECRET = "s3cretT0ken"


class Received(NamedTuple):
    title: str
    body: str


class _HttpHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        payload = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.status == 200:
            self.server.messages.append(Received(payload["title"], payload["message"]))
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *arguments):
        pass


class _SmtpHandler(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 test\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 continue\r\n")
                content = b"".join(iter(self.rfile.readline, b".\r\n"))
                message = email.message_from_bytes(content, policy=email.policy.default)
                self.server.messages.append(Received(message["Subject"], message.get_body().get_content()))
            self.wfile.write(b"250 ok\r\n")


class RecordingServer:
    """It keeps its port and its messages while it is stopped."""

    def __init__(self, protocol):
        self.protocol, self.messages, self.port, self._server = protocol, [], 0, None
        self.start()

    @property
    def url(self):
        if self.protocol == "http":
            return f"json://127.0.0.1:{self.port}/{SECRET}"
        return f"mailto://127.0.0.1:{self.port}?format=html&from=sensor@home.test&to={SECRET}@home.test"

    @property
    def titles(self):
        return [message.title.rpartition(" (")[0] for message in self.messages]

    def start(self, status=200):
        handler = _HttpHandler if self.protocol == "http" else _SmtpHandler
        server = self._server = socketserver.TCPServer(("127.0.0.1", self.port), handler, False)
        server.allow_reuse_address, server.messages, server.status = True, self.messages, status
        server.server_bind()
        server.server_activate()
        self.port = server.server_address[1]
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()
