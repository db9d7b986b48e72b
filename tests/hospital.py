"""A real Orthanc on this computer, and the service as a DICOM node beside it."""

import io
import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pydicom
from serving import Service

ORTHANC = shutil.which("Orthanc", path=f"{os.environ['PATH']}:/usr/sbin") or "Orthanc"
PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
# DCMTK's programs, Orthanc among them, otherwise wait 40 ms for each small packet.
PROMPT = os.environ | {"TCP_NODELAY": "1"}

RULES = """
[[rules]]
modality = "ct"
description = ["thorax", "lung"]
panel = "lung-ct"
formats = ["seg", "rtstruct", "sr", "overlay"]

[[rules]]
modality = "US"
panel = "breast-ultrasound"
force = true
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(look, seconds=90, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(pause)
    return found


def encoded(dataset):
    dataset.save_as(stream := io.BytesIO(), enforce_file_format=True)
    return stream.getvalue()


class Orthanc:
    """It knows the node as MEDQUORUM, at `node_port`."""

    def __init__(self, folder, **more):
        self.port, self.node_port, http = free_port(), free_port(), free_port()
        self.url, self.file = f"http://127.0.0.1:{http}", folder / "orthanc.json"
        settings = {
            "StorageDirectory": str(folder / "storage"),
            "HttpPort": http,
            "DicomPort": self.port,
            "DicomAlwaysAllowStore": False,
            "DicomCheckModalityHost": True,
            "DicomModalities": {"ai": ["MEDQUORUM", "127.0.0.1", self.node_port]},
            "Plugins": [str(PLUGIN)],
        }
        folder.mkdir(parents=True, exist_ok=True)
        self.file.write_text(json.dumps(settings | more))
        self.api = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        self.start()

    def start(self):
        def is_up():
            with suppress(httpx.TransportError):
                return self.api.get("system")

        with self.file.with_suffix(".log").open("a") as log:
            self.process = subprocess.Popen([ORTHANC, self.file], stderr=log, env=PROMPT)
        eventually(is_up)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def add(self, datasets):
        """It gives its own ids of them."""
        return [self.api.post("instances", content=encoded(e)).json()["ID"] for e in datasets]

    def send(self, ids):
        self.api.post("modalities/ai/store", json=ids).raise_for_status()

    def results(self, study, **query):
        """Our objects in a study."""
        query = {"StudyInstanceUID": study, "Manufacturer": "medquorum", **query}
        found = self.api.post("tools/find", json={"Level": "Instance", "Query": query}).json()
        files = (self.api.get(f"instances/{each}/file").content for each in found)
        return [pydicom.dcmread(io.BytesIO(each)) for each in files]


class Node(Service):
    def __init__(self, home, orthanc, settings="quiet_seconds = 0.5", rules=RULES, to=None):
        self.port, self.file = orthanc.node_port, Path(f"{home}.toml")
        to = to or f'ae_title = "ORTHANC"\nhost = "127.0.0.1"\nport = {orthanc.port}'
        self.file.write_text(
            f"port = {self.port}\nkeep_free_gb = 0.1\n{settings}\n"
            f'[callers]\nORTHANC = "127.0.0.1"\nSCANNER = ["127.0.0.0/30"]\nFAR = "127.0.0.9"\n'
            f"[destination]\n{to}\n{rules}"
        )
        super().__init__(home, "--pacs", self.file)

    def storescu(self, *arguments, title="SCANNER", called="MEDQUORUM", program="storescu"):
        # pynetdicom installs programs of DCMTK's names.
        dcmtk = Path(shutil.which("dcmdump")).with_name(program)
        command = [dcmtk, "-aet", title, "-aec", called, "127.0.0.1", self.port, *arguments]
        return subprocess.run(list(map(str, command)), capture_output=True, text=True, env=PROMPT)

    def standing(self):
        return self.api.get("pacs").json()

    def answered(self):
        """Whether every series has been through its job."""
        busy = ("Waiting", "It is queued", "It is running")
        return not any(each["outcome"].startswith(busy) for each in self.standing()["series"])

    def settled(self):
        return eventually(lambda: self.answered() and not self.standing()["undelivered"])

    def listed(self, patient):
        return self.api.get("results", params={"search": patient}).json()["results"]
