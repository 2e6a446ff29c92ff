"""An HTTP proxy on loopback, with Basic authentication and CONNECT. It connects to 127.0.0.1 only."""

import select
import socket
from base64 import b64encode
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class ProxyServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), ProxyHandler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.credentials, self.error_status, self.methods = None, None, set()


class ProxyHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.authorize_request():
            url = urlsplit(self.path)
            self.relay(url.port, f"GET {url.path} HTTP/1.0\r\nHost: {url.netloc}\r\n\r\n".encode())

    def do_CONNECT(self):
        if self.authorize_request():
            self.send_response(200)
            self.end_headers()
            self.relay(int(self.path.rpartition(":")[2]), b"")

    def authorize_request(self):
        credentials, status = self.server.credentials, self.server.error_status
        if credentials and self.headers["Proxy-Authorization"] != f"Basic {b64encode(credentials).decode()}":
            status = 407
        if status:
            self.send_error(status)
            return False
        self.server.methods.add(self.command)
        return True

    def relay(self, port, initial_data):
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port), 30) as upstream:
            upstream.sendall(initial_data)
            peers = {upstream: self.connection, self.connection: upstream}
            while (readable := select.select(peers, [], [], 30)[0]) and (data := readable[0].recv(2**16)):
                peers[readable[0]].sendall(data)

    def log_message(self, *_):
        pass
