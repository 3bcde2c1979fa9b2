import json
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class WebServer(ThreadingHTTPServer):
    """Serves `root` by plain GET, also as a proxy or as S3 that checks no signature. It has no HEAD or listings.

    `faults[name]` lists what the next requests for that file meet: a status, a status with a body and headers, "flip",
    "cut", "endless" or "hold".
    """

    request_queue_size = 64

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.url = root, f"http://127.0.0.1:{self.server_port}"
        self.faults, self.requests, self.seen, self.release = defaultdict(list), [], [], threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def s3_options(self):
        return {"endpoint_url": self.url, "anon": True, "config_kwargs": {"retries": {"max_attempts": 0}}}

    def counts(self):
        return Counter(name for name in self.requests if name != "manifest.json")

    def stop(self):
        self.release.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients hang up on purpose."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, parts = self.server, urlsplit(self.path)
        path = server.root / unquote(parts.path).lstrip("/")
        fault = server.faults[path.name].pop(0) if server.faults[path.name] else None
        server.requests.append(path.name)
        server.seen.append((parts.query, self.headers["Authorization"]))
        if isinstance(fault, int) or not path.is_file():
            return self.send_error(fault or 404, f"no {self.path} for {self.headers['Authorization']}")
        if isinstance(fault, tuple):
            status, body, headers = fault
            self.send_response(status)
            for header in ({"Content-Length": len(body)} | headers).items():
                self.send_header(*header)
            self.end_headers()
            return self.wfile.write(body.encode())
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        data = bytearray(path.read_bytes()[start:])
        self.send_response(206 if start else 200)
        if fault != "endless":
            self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        while fault == "endless":
            self.wfile.write(bytes(1 << 20))
        half = len(data) // 2
        data[half] ^= fault == "flip"
        self.wfile.write(data[:half])
        if fault == "hold":
            server.release.wait()
        if fault != "cut":
            self.wfile.write(data[half:])

    def log_message(self, *_):
        pass


def start_rank(url, cache, options=None, before=(), **streams):
    command = [*before, sys.executable, "-m", "dali_foraug", "stage", url, "--cache-dir", str(cache)]
    return subprocess.Popen(
        [*command, "--storage-options", json.dumps(options or {})], stdout=subprocess.PIPE, **streams
    )


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file() and path.name[0] != "."}
