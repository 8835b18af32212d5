"""A real S3 server (moto) on loopback, which can be slowed down, stopped and started again."""

import contextlib
import logging
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

BUCKET = "s3://footage"


class S3Server:
    """Runs in a process of its own, and keeps its objects while it is stopped."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, str(Path(__file__))], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        port = self._ask("start")
        # With these, a client looks for no other endpoint, profile or metadata service.
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def set_latency(self, seconds: float) -> None:
        self._ask(f"latency {seconds}")

    def traffic(self) -> tuple[int, int]:
        """The requests answered, and the bytes sent, since the last call."""
        requests, sent = self._ask("traffic").split()
        return int(requests), int(sent)

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        self._ask("stop")
        try:
            yield
        finally:
            self._ask("start")

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()

    def _ask(self, command: str) -> str:
        assert self._process.stdin is not None and self._process.stdout is not None
        print(command, file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline().strip()
        if not answer:
            raise RuntimeError("The S3 server has ended; its error is above.")
        return answer


class _Service:
    def __init__(self) -> None:
        from moto.moto_server.werkzeug_app import create_backend_app

        self._application = create_backend_app("s3")
        self._application.test_client().put("/" + BUCKET.removeprefix("s3://"))
        self._port = 0
        self._latency = 0.0
        self._sizes: list[int] = []

    def __call__(self, environment: dict[str, Any], start_response: Any) -> list[bytes]:
        time.sleep(self._latency)
        body = list(self._application(environment, start_response))
        self._sizes.append(sum(map(len, body)))
        return body

    def start(self) -> int:
        from werkzeug.serving import make_server

        self._server = make_server("127.0.0.1", self._port, self, threaded=True)
        self._port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self._port

    def stop(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def latency(self, seconds: str) -> None:
        self._latency = float(seconds)

    def traffic(self) -> str:
        sizes, self._sizes = self._sizes, []
        return f"{len(sizes)} {sum(sizes)}"


if __name__ == "__main__":
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    service = _Service()
    for line in sys.stdin:
        name, *arguments = line.split()
        print(getattr(service, name)(*arguments), flush=True)
