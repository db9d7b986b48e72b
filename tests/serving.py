"""A real `medquorum serve`, and a client of it."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import httpx


class Service:
    def __init__(self, home, *arguments):
        self.home, self.arguments, self.log = home, arguments, Path(f"{home}.log")
        self.start()

    def start(self):
        command = [
            sys.executable,
            "-m",
            "medquorum",
            "serve",
            "--port",
            "0",
            "--json",
            *map(str, self.arguments),
        ]
        environment = os.environ | {"MEDQUORUM_HOME": str(self.home)}
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=log, env=environment
            )
        printed = b"".join(iter(lambda: self.process.stdout.readline() or b"}\n", b"}\n"))
        assert printed, self.log.read_text()
        vars(self).update(json.loads(printed + b"}"))
        self.api = self.client(self.token)

    def client(self, token):
        headers = {"authorization": f"Bearer {token}"} if token else {}
        return httpx.Client(
            base_url=f"{self.url}/api/v1",
            headers=headers,
            timeout=120,
            trust_env=False,
            verify=False,
        )

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def send(self, path, files, **query):
        """`files` are paths, or bytes by name."""
        if not isinstance(files, dict):
            files = {file.name: file.read_bytes() for file in files}
        return self.api.post(path, params=query, files=[("files", pair) for pair in files.items()])

    def ended(self, answer, until=lambda job: job["state"] not in ("queued", "running")):
        assert answer.status_code == 202, answer.text
        deadline, uploads = time.monotonic() + 240, self.home / "service/uploads"
        while not until(job := self.api.get(f"jobs/{answer.json()['id']}").json()):
            assert time.monotonic() < deadline, job
            time.sleep(0.1)
        # The upload goes only once the job has ended, so that a crash loses nothing.
        while job["state"] in ("done", "failed") and (uploads / job["id"]).exists():
            assert time.monotonic() < deadline, job
            time.sleep(0.02)
        return job

    def kept(self):
        """Every file that holds a scan."""
        kinds = ("results", "uploads", "datasets", "accepted")
        return [
            f for kind in kinds for f in (self.home / "service" / kind).rglob("*") if f.is_file()
        ]


def within(folder):
    files = (file for file in sorted(folder.rglob("*")) if file.is_file())
    return {file.relative_to(folder.parent).as_posix(): file.read_bytes() for file in files}
