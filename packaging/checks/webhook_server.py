"""Print the body of each POST to the loopback port in the first argument."""

import sys
from http.server import BaseHTTPRequestHandler, HTTPServer


class WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        print(self.rfile.read(int(self.headers["Content-Length"])).decode(), flush=True)
        self.send_response_only(200)
        self.end_headers()


HTTPServer(("127.0.0.1", int(sys.argv[1])), WebhookHandler).serve_forever()
