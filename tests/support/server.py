"""Runs chorus serve, and talks to it."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families
from support.cli import CHORUS, LOCAL_MPI, NO_GPU, command

PATIENCE = 300  # seconds, after which a test has hung


def wait_until(condition):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


class Server:
    def __init__(self, process, log):
        self.process, self._log = process, log
        self.url = wait_until(self._find_url)
        self.port = int(self.url.rsplit(":", 1)[1])
        limits = httpx.Limits(max_connections=None)
        self.http = httpx.Client(
            base_url=self.url, timeout=PATIENCE, limits=limits, trust_env=False
        )

    def _find_url(self):
        found = re.search(r"^serving +(\S+)\n", self.log, re.MULTILINE)
        assert found or self.process.poll() is None, self.log
        return found and found[1]

    @property
    def log(self):
        return Path(self._log).read_text()

    def post(self, path, body=None, status=200, **fields):
        response = self.http.post(path, json=(body or {}) | fields)
        assert response.status_code == status, response.text
        return response.json()

    def events(self, path, body=None, **fields):
        """The events of a streamed response, which must end properly."""
        response = self.http.post(path, json=(body or {}) | fields | {"stream": True})
        assert response.status_code == 200, response.text
        *events, last = [e.removeprefix("data: ") for e in response.text.split("\n\n") if e]
        assert last == "[DONE]"
        return [json.loads(event) for event in events]

    def send(self, path, body):
        """Sends a request, and returns its socket without reading from it."""
        data = json.dumps(body).encode()
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n"
        connection = socket.create_connection(("127.0.0.1", self.port))
        connection.sendall(head.encode() + data)
        return connection

    def metric(self, name, **labels):
        """The sum of its samples that have those labels."""
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = (s for family in families for s in family.samples if s.name == name)
        return sum(s.value for s in samples if labels.items() <= s.labels.items())

    def open_sequences(self):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        names = ["vllm:num_requests_running", "vllm:num_requests_waiting"]
        return sum(s.value for family in families if family.name in names for s in family.samples)

    def client(self, **options):
        import openai

        options = {"api_key": "none", "max_retries": 0} | options
        return openai.OpenAI(base_url=f"{self.url}/v1", **options)

    def rank(self, number):
        """Its process."""
        root = psutil.Process(self.process.pid)
        if "mpirun" not in self.process.args[0]:
            return root
        ranks = {p.environ().get("OMPI_COMM_WORLD_RANK"): p for p in root.children()}
        return ranks[str(number)]

    def wait(self):
        """Returns the exit code."""
        return self.process.wait(PATIENCE)


@contextlib.contextmanager
def serve(model, *flags, ranks=None, env=None, program=CHORUS):
    """A server on a free port. Unless the test has ended it, it must stop well on SIGTERM."""
    arguments = ["serve", "--model", model, "--port", 0, *flags]
    if "--threads" not in flags and program == CHORUS:
        arguments += ["--threads", 1]
    environment = os.environ | LOCAL_MPI | (NO_GPU if program == CHORUS else {}) | (env or {})
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(
            command(*arguments, ranks=ranks, program=program),
            stdin=subprocess.DEVNULL,
            stderr=log,
            env=environment,
        )
        try:
            server = Server(process, log.name)
            with server.http:
                yield server
            if process.poll() is None:
                server.rank(0).send_signal(signal.SIGTERM)
                assert server.wait() == 0, server.log
        finally:
            if process.poll() is None:
                for each in [*psutil.Process(process.pid).children(), process]:
                    each.kill()
                process.wait()
