"""A local server that stands in for the hosts of the built-in datasets."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


@pytest.fixture
def server(empty_cache, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length") or 0))
            name = self.path.rpartition("/")[2]
            body = json.dumps({"currentVersionNumber": 1}).encode() if name == "GetDataset" else httpd.files[name]
            self.send_response(200)
            self.send_header("Content-Type", "application/json" if name == "GetDataset" else "application/zip")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body if name == "GetDataset" else httpd.damage(body))

        do_POST = do_GET

        def log_message(self, *arguments):
            """Nothing is logged."""

    httpd = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    httpd.files, httpd.damage, httpd.url = {}, bytes, f"http://127.0.0.1:{httpd.server_port}"
    threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    yield httpd
    httpd.shutdown()
    httpd.server_close()
