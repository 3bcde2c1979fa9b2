"""A real S3 server on the loopback address, for the staging benchmark and the tests."""

import http.client
import json
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

from dali_foraug.errors import SetupError

KEY, SECRET = "local-access-key", "local-secret-key"


def can_serve_s3() -> bool:
    command = ["rclone", "serve", "s3", "--help"]
    return bool(shutil.which("rclone")) and b"--auth-key" in subprocess.run(command, capture_output=True).stdout


def isolated_environment() -> dict[str, str]:
    """Returns this process's environment, changed so that no client looks for credentials, settings or a proxy."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("AWS_", "FSSPEC_", "RCLONE_")) and not name.lower().endswith("_proxy")
    }
    files = "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_CREDENTIAL_FILE", "BOTO_CONFIG", "RCLONE_CONFIG"
    return kept | dict.fromkeys(files, os.devnull) | {"AWS_EC2_METADATA_DISABLED": "true"}


class S3Server:
    """Serves each folder in `root` as a bucket. It keeps its address when it is stopped and started again."""

    def __init__(self, root: Path, *flags: str) -> None:
        if not can_serve_s3():
            raise SetupError("this needs `rclone serve s3`. Install rclone 1.65 or later.")
        with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
            self._port, self._control_port = first.getsockname()[1], second.getsockname()[1]
        self.root, self._flags = root, flags
        self.endpoint = f"http://127.0.0.1:{self._port}"
        self.options = {"endpoint_url": self.endpoint, "key": KEY, "secret": SECRET}

    def start(self) -> None:
        command = ["rclone", "serve", "s3", str(self.root), "--addr", f"127.0.0.1:{self._port}", "--quiet"]
        command += ["--auth-key", f"{KEY},{SECRET}", "--rc", "--rc-addr", f"127.0.0.1:{self._control_port}"]
        # Object stores do not hash what they send. rclone would, for ETags, and to check each read from a file's start.
        command += ["--etag-hash", "", "--no-checksum", "--dir-cache-time", "0s", *self._flags]
        self._process = subprocess.Popen(command, env=isolated_environment(), stderr=subprocess.DEVNULL)
        while self._process.poll() is None:
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", self._port)):
                    return
            time.sleep(0.02)
        raise SetupError(f"`{' '.join(command)}` ended at once. Run it to see why.")

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()

    def bytes_sent(self) -> int:
        """Returns the bytes of objects sent since the last start, by the server's own count."""
        connection = http.client.HTTPConnection("127.0.0.1", self._control_port)
        try:
            connection.request("POST", "/core/stats")
            return int(json.load(connection.getresponse())["bytes"])
        finally:
            connection.close()

    def __enter__(self) -> "S3Server":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
