"""The service under many clients, and killed at bad moments."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psutil

from benchmarks.service import PANEL, scans_of, served, statuses
from benchmarks.study import Study
from tests.serving import Service, within


def _training(service: Service, study: Study, minutes: float) -> httpx.Response:
    dataset = service.ended(service.send("datasets", within(study.folder("breast"))))["subject"]
    return service.api.post("jobs", json={"kind": "train", "dataset": dataset, "minutes": minutes})


def _is_training(job: dict) -> bool:
    return job["state"] == "done" or (job["state"], job["progress"]["stage"]) == (
        "running",
        "Training",
    )


def _listed(service: Service) -> list[dict]:
    found, query = [], {"limit": 200}
    while query.get("before", 1):
        page = service.api.get("results", params=query).json()
        found += page["results"]
        query["before"] = page["next"]
    return found


def load(study: Study) -> dict[str, object]:
    with served() as service, ThreadPoolExecutor() as pool:
        training = _training(service, study, 2.4)
        service.ended(training, _is_training)
        sending = pool.submit(statuses, service.url, service.token, scans_of(study), 50, 120)
        server, memory = psutil.Process(service.process.pid), []
        for _ in range(6):
            time.sleep(20)
            memory.append(server.memory_info().rss // 10**6)
        answered, trained = sending.result(), service.ended(training)
        return {
            "statuses": Counter(answered),
            "results listed": len(_listed(service)),
            "their files": len(list(service.home.glob("service/results/*/*"))),
            "MB every 20 s": memory,
            "training": [trained["state"], trained["progress"]["curves"][-1]["step"]],
        }


def kills(study: Study) -> dict[str, object]:
    files, batches, moments = scans_of(study)[:40], [], Counter()

    def slowly(service: Service) -> None:
        def body() -> Iterator[bytes]:
            yield b'--b\r\nContent-Disposition: form-data; name="files"; filename="cut.png"\r\n\r\n'
            while True:
                yield b"x" * 50_000
                time.sleep(0.01)

        headers = {"content-type": "multipart/form-data; boundary=b"}
        with suppress(httpx.HTTPError):
            service.api.post(f"predictions?panel={PANEL}", content=body(), headers=headers)

    with served() as service:
        training = _training(service, study, 0.7)
        for number in range(20):
            batches.append(service.send("predictions", files, panel=PANEL, force=True))
            moment = ("upload", "prediction", "upload", "prediction", "training")[number % 5]
            if moment == "upload":
                threading.Thread(target=slowly, args=[service]).start()
                time.sleep(0.3)
            elif moment == "prediction":
                service.ended(batches[-1], lambda job: job["progress"]["fraction"] > 0.1)
            else:
                service.ended(training, _is_training)
                time.sleep(1)
            running = [j["kind"] for j in service.api.get("jobs").json() if j["state"] == "running"]
            moments.update([moment, *(f"with a {kind} job running" for kind in running)])
            service.kill()
            service.start()
        ended = [service.ended(each) for each in (*batches, training)]
        return {
            "kills": moments,
            "jobs": Counter(job["state"] for job in ended),
            "results for each of 800 scans": Counter(
                Counter((r["job"], r["name"]) for r in _listed(service)).values()
            ),
            "their files": len(list(service.home.glob("service/results/*/*"))),
            "uploads left": len(list(service.home.glob("service/uploads/*"))),
        }
