"""How quick the service is: one picture, a long CT in the viewer, and a long work list."""

import http.client
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from statistics import median

import numpy as np

import medquorum
from benchmarks.study import RUNS, Study
from medquorum.scans.grid import Grid, Placement
from medquorum.scans.nifti import write_nifti
from medquorum.scans.resizing import restacked
from tests.serving import Service

PANEL = "breast-ultrasound"


@contextmanager
def served() -> Iterator[Service]:
    shutil.rmtree(home := RUNS / "service-home", ignore_errors=True)
    service = Service(home)
    try:
        yield service
    finally:
        service.kill()
        shutil.rmtree(home, ignore_errors=True)


def scans_of(study: Study) -> list[Path]:
    return sorted(study.folder("breast").rglob("case???.jpg"))


class Sender:
    """A client that costs the shared cores as little as possible."""

    def __init__(self, url: str, token: str, files: list[Path]) -> None:
        self._connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=120)
        self._headers = {
            "authorization": f"Bearer {token}",
            "content-type": "multipart/form-data; boundary=b0undary",
        }
        head = (
            b'--b0undary\r\nContent-Disposition: form-data; name="files"; filename="a.jpg"\r\n\r\n'
        )
        self._bodies = cycle(head + file.read_bytes() + b"\r\n--b0undary--\r\n" for file in files)

    def send(self) -> int:
        path = f"/api/v1/predictions?panel={PANEL}&force=true"
        self._connection.request("POST", path, next(self._bodies), self._headers)
        answer = self._connection.getresponse()
        answer.read()
        return answer.status


def statuses(url: str, token: str, files: list[Path], clients: int, seconds: float) -> list[int]:
    def client(number: int) -> list[int]:
        sender, found = Sender(url, token, files[number::clients]), []
        while time.monotonic() < end:
            found.append(sender.send())
        return found

    end = time.monotonic() + seconds
    with ThreadPoolExecutor(clients) as pool:
        return [status for own in pool.map(client, range(clients)) for status in own]


def _milliseconds(work: object, times: int) -> float:
    spent = []
    for _ in range(times + 5):
        began = time.perf_counter()
        work()
        spent.append(time.perf_counter() - began)
    return round(1000 * median(spent[5:]), 1)


def _rate(url: str, token: str, files: list[Path]) -> dict[str, float]:
    found = {"ms": _milliseconds(Sender(url, token, files).send, 40)}
    for clients in (2, 6):
        began = time.monotonic()
        answered = statuses(url, token, files, clients, 6)
        assert max(answered) < 300
        found[f"a second, with {clients} clients"] = round(
            len(answered) / (time.monotonic() - began), 1
        )
    return found


def pictures(study: Study) -> dict[str, object]:
    files, panel = scans_of(study), medquorum.load(PANEL)
    order = cycle(files)
    found = {"Python, ms": _milliseconds(lambda: panel.predict(next(order), force=True), 40)}
    with served() as service:
        found["medquorum"] = _rate(service.url, service.token, files)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        sys.executable,
        "-m",
        "uvicorn",
        "benchmarks.service_peer:app",
        "--log-level",
        "error",
    ]
    with subprocess.Popen([*command, "--port", str(port)]) as peer:
        try:
            while peer.poll() is None and socket.socket().connect_ex(("127.0.0.1", port)):
                time.sleep(0.2)
            return found | {"peer": _rate(f"http://127.0.0.1:{port}", "", files)}
        finally:
            peer.kill()


# One slice for each frame, and how many slices behind the picture is at each.
_SCROLL = """async () => {
  const slider = document.querySelector("input[type=range]"), behind = [];
  const shown = () => Number(document.querySelector(".corner").textContent.match(/\\d+/)[0]) - 1;
  const go = (index) => ((slider.value = index), slider.dispatchEvent(new Event("input")));
  for (go(0); shown(); ) await new Promise(requestAnimationFrame);
  const began = performance.now();
  for (let index = 1; index < 300; index++) {
    go(index);
    await new Promise((done) => setTimeout(done, began + index * 1000 / 30 - performance.now()));
    behind.push(index - shown());
  }
  return [behind, (performance.now() - began) / 1000];
}"""


def viewer(study: Study) -> dict[str, object]:
    from playwright.sync_api import sync_playwright

    scan = medquorum.read(study.root / "lung" / "lung1-002.zip")
    affine = scan.grid.placement.affine * [len(scan.pixels) / 300, 1, 1, 1]
    grid = Grid.placed((300, *scan.grid.shape[1:]), Placement(affine), "the chest")
    write_nifti(file := RUNS / "chest-300.nii.gz", restacked(scan.pixels[..., 0], 300), grid)
    with served() as service, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(service.link)
        page.get_by_text("No scans yet").wait_for()
        began = time.monotonic()
        answer = service.send("predictions", [file], panel="lung-ct", modality="CT")
        page.goto(f"{service.url}/#/jobs/{answer.json()['id']}")
        service.ended(answer)
        done = time.monotonic()
        page.wait_for_function(
            "() => document.querySelector('.corner')?.textContent.includes('Slice')"
        )
        first = time.monotonic() - done
        behind, seconds = page.evaluate(_SCROLL)
        if os.environ.get("SCREENSHOTS"):
            page.screenshot(path=Path(os.environ["SCREENSHOTS"], "real-chest.png"))
    return {
        "seconds from upload to result": round(done - began, 2),
        "and on to the first slice": round(first, 2),
        "slices a second": round(299 / seconds, 1),
        "slices behind, median and most": [median(behind), max(behind)],
    }


def work_list(study: Study) -> dict[str, object]:
    """Copies of one real result's row, under other names. A tenth need review."""
    from medquorum.store.site import Site

    found, random, made = {}, np.random.default_rng(0), 1
    with served() as service:
        first = service.send("predictions", scans_of(study)[:1], panel=PANEL, force=True).json()
        os.environ["MEDQUORUM_HOME"], earlier = str(service.home), os.environ["MEDQUORUM_HOME"]
        site, os.environ["MEDQUORUM_HOME"] = Site(), earlier
        model = site.results.get(first["id"])
        for count in (1000, 100_000):
            with site.database.promised():
                for number in range(made, count):
                    status = "review" if random.random() < 0.1 else "ok"
                    name = (
                        f"ward-{number % 7}/scan{random.integers(10**9):09}.png"
                        if number > 1
                        else "rarity.png"
                    )
                    site.results.add(replace(model, id=f"{number:024x}", name=name, status=status))
            made = count
            queries = {
                "first page": {},
                "a late page": {"before": 300},
                "a common word": {"search": "ward-3"},
                "a rare word": {"search": "rarity"},
            }
            found[f"{count} results, ms"] = {
                name: _milliseconds(
                    lambda query=query: service.api.get("results", params=query), 40
                )
                for name, query in queries.items()
            }
    return found
