"""A real S3 server on the loopback address, and settings that keep every client there."""

import contextlib
import os
import shutil
import socket
import subprocess
import time
import urllib.request
import uuid

import pytest

KEY, SECRET = "key-of-the-tests", "secret-of-the-tests"


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def stay_on_loopback():
    """Replaces the developer's keys, endpoints and metadata services, in child processes too."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "MINIO_"))]:
        del os.environ[name]
    closed = socket.socket()  # Bound and never listening, so that no other program has the port.
    closed.bind(("127.0.0.1", 0))
    address = f"127.0.0.1:{closed.getsockname()[1]}"
    closed.detach()
    direct = ",".join(filter(None, [os.environ.get("no_proxy"), os.environ.get("NO_PROXY")]))
    os.environ.update(
        dict.fromkeys(["no_proxy", "NO_PROXY"], f"127.0.0.1,{direct}".rstrip(",")),
        AWS_ACCESS_KEY_ID=KEY,
        AWS_SECRET_ACCESS_KEY=SECRET,
        AWS_ENDPOINT_URL=f"http://{address}",
        AWS_METADATA_ENDPOINT=f"http://{address}",
        AWS_EC2_METADATA_DISABLED="true",
        GOOGLE_BEARER_TOKEN=SECRET,
        GOOGLE_BASE_URL=f"http://{address}",
        GCE_METADATA_HOST=address,
        GCE_METADATA_IP=address,
    )


class Minio:
    """A server that can be killed, and started again on the same files and port."""

    def __init__(self, home):
        if not shutil.which("minio"):
            pytest.skip("needs `minio` on PATH; conda-forge has it as minio-server")
        self.home, self.address, self.name = home, free_address(), "audits"
        self.endpoint = f"http://{self.address}"
        (home / "data" / self.name).mkdir(parents=True)  # MinIO takes a folder for a bucket.

    def start(self):
        settings = {
            "HOME": str(self.home),
            "MINIO_ROOT_USER": KEY,
            "MINIO_ROOT_PASSWORD": SECRET,
            "MINIO_UPDATE": "off",
            "MINIO_CALLHOME_ENABLE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CI_CD": "on",  # It then reserves less memory.
        }
        command = [shutil.which("minio"), "server", "--quiet", "--address", self.address, "data"]
        with (self.home / "log").open("a") as log:
            self.process = subprocess.Popen(
                command, cwd=self.home, env=settings, stdout=log, stderr=log
            )
        wait_until(self._is_ready)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def new_folder(self):
        return f"s3://{self.name}/{uuid.uuid4().hex}"

    def _is_ready(self):
        assert self.process.poll() is None, (self.home / "log").read_text()
        health = f"{self.endpoint}/minio/health/cluster"
        with contextlib.suppress(OSError), urllib.request.urlopen(health, timeout=5):
            return True
        return False


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def contents(url):
    """Each object under `url` by its relative path, read without the product."""
    from obstore.store import S3Store

    name, _, prefix = url.removeprefix("s3://").partition("/")
    store = S3Store(name, prefix=prefix, client_options={"allow_http": True})
    paths = [entry["path"] for entry in store.list().collect()]
    return {path: bytes(store.get(path).bytes()) for path in paths}
