import io
import json
import os
import re
import sqlite3
import subprocess

import nibabel
import numpy as np
import pytest
from helpers import ROOT, case, cli, dark_box, darkness, needs, write_model
from hypothesis import HealthCheck, given, settings
from PIL import Image
from serving import Service

import medquorum
from medquorum.datasets.dataset import open_dataset
from medquorum.datasets.options import Choices
from medquorum.scans.pictures import encoded
from medquorum.service.cases import accepted_cases
from medquorum.store.jobs import MOST_WAITING
from medquorum.store.site import Site

BOX = encoded(dark_box())
EXAMPLES = int(os.environ.get("EXAMPLES", 4))
SECRET = "Smith Zelda"


@pytest.fixture(scope="module")
def folder(shared_home, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served") / "boxes"
    write_model(folder / "a.mqm")
    return folder


@pytest.fixture(scope="module")
def service(shared_home, folder):
    running = Service(shared_home, "-m", folder)
    yield running
    running.kill()
    assert SECRET not in running.log.read_text() + (shared_home / "service/audit.log").read_text()
    assert "Traceback" not in running.log.read_text() and 'File "' not in running.log.read_text()


def predicted(service, name="box.png", data=BOX, panel="boxes", **query):
    answer = service.send("predictions", {name: data}, panel=panel, **query)
    assert answer.status_code == 201, answer.text
    return answer.json()


def test_a_picture_is_answered_at_once_as_in_python(service, folder):
    result = predicted(service, pixel_size=0.5)
    ours = medquorum.load(folder).predict(medquorum.Scan.from_array(dark_box(), 0.5))
    mask = service.api.get(f"results/{result['id']}/files/mask.png").content
    assert np.array_equal(Image.open(io.BytesIO(mask)), 255 * ours.mask.labels)
    assert result["measurements"] == ours.measurements and result["measurements"]["area_mm2"]
    plane = service.api.get(f"results/{result['id']}/planes/pixels/0")
    assert plane.content == dark_box().tobytes() and plane.headers["x-shape"] == "96,128,1"


def test_a_member_joins_without_a_restart_and_a_half_copied_one_stops_nothing(
    service, folder, tmp_path
):
    before = predicted(service)
    new = write_model(tmp_path / "b.mqm", darkness(0.3)).read_bytes()
    (folder / "b.mqm").write_bytes(new[:200])
    assert len(predicted(service)["members"]) == 1
    (folder / "b.mqm").write_bytes(new)
    after = predicted(service)
    assert [each["name"] for each in after["members"]] == ["a", "b"]
    assert service.api.get(f"results/{after['id']}/planes/member1/0").status_code == 200
    assert service.api.get(f"results/{before['id']}").json()["members"] == before["members"]
    (folder / "b.mqm").unlink()
    assert len(predicted(service)["members"]) == 1


def test_a_volume_is_a_job_and_its_correction_lies_on_its_own_grid(service, chests, tmp_path):
    turned = nibabel.load(chests / "images/c0.nii.gz").as_reoriented([[1, -1], [2, 1], [0, -1]])
    nibabel.save(turned, file := tmp_path / "chest.nii.gz")
    job = service.ended(service.send("predictions", [file], panel="lung-ct", modality="CT"))
    path = f"results/{job['outcome']['results'][0]}"

    def mask():
        (tmp_path / "m.nii.gz").write_bytes(service.api.get(f"{path}/files/mask.nii.gz").content)
        return nibabel.load(tmp_path / "m.nii.gz")

    scan, before = medquorum.read(file, modality="CT"), service.api.get(path).json()
    ours = medquorum.load("lung-ct").predict(scan).mask.labels
    assert np.array_equal(mask().get_fdata().T, ours) and np.allclose(mask().affine, turned.affine)
    start, (_, rows, columns) = before["viewing"]["start"], before["viewing"]["shape"]
    cleared = {"planes": [{"plane": start, "runs": [[0, rows * columns]]}]}
    after = service.api.put(f"{path}/acceptance", json=cleared).json()
    assert scan.grid.upright.apply(ours)[start].any()
    scan.grid.upright.apply(ours)[start] = 0
    assert np.array_equal(mask().get_fdata().T, ours)
    assert after["measurements"]["volume_ml"] < before["measurements"]["volume_ml"]
    assert service.api.get(f"{path}/files/mesh.ply").content.startswith(b"ply")


def test_names_stay_text_and_deleting_leaves_no_file(service):
    before = service.kept()
    names = [
        "../..\u00a0/ .. /..\u2003/up.png",
        f"=cmd|{SECRET}.png",
        "C:\\scans\\ünï.png",
        "a/x.png",
        "broken.png",
    ]
    files = dict.fromkeys(names, BOX) | {"broken.png": b"no picture"}
    outcome = service.ended(service.send("predictions", files, panel="boxes"))["outcome"]
    assert outcome["failures"] == [
        "broken.png is not a PNG, JPEG, TIFF or BMP picture. Export it again."
    ]
    assert not [*service.home.rglob("up.png"), *service.home.parent.glob("up.png")]
    (found,) = service.api.get("results", params={"search": SECRET.upper()}).json()["results"]
    table = service.api.get(f"results/{found['id']}/files/result.csv")
    assert "'=cmd" in table.text and SECRET not in str(table.headers)
    assert all(file.stat().st_mode & 0o077 == 0 for file in service.kept())
    for result in outcome["results"]:
        assert service.api.delete(f"results/{result}").status_code == 204
    assert len(outcome["results"]) == 4 and sorted(service.kept()) == sorted(before)
    assert not service.api.get("results", params={"search": SECRET}).json()["results"]


def test_the_work_list_puts_review_first_and_pages_through_everything(service):
    made = [predicted(service, f"paged{n}.png", blank=n == 1)["id"] for n in range(5)]
    listed, query = [], {"search": 'paged "', "limit": 2}
    assert not service.api.get("results", params=query).json()["results"]
    query["search"] = "paged g"
    while query.get("before", 1):
        page = service.api.get("results", params=query).json()
        listed += [each["id"] for each in page["results"]]
        query["before"] = page["next"]
    assert listed == [made[n] for n in (1, 4, 3, 2, 0)]


@pytest.mark.parametrize("labels", [["0", "-ve", "a/b"], ["liver", "=tumour"]])
def test_scans_labelled_from_scratch_become_a_data_set(service, labels, tmp_path):
    task = "classify" if len(labels) == 3 else "segment"
    service.api.post("panels", json={"name": task, "task": task, "labels": labels})
    voxels = np.random.default_rng(0).integers(500, size=(24, 24, 8, 2), dtype=np.int16)
    nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), volume := tmp_path / "two.nii.gz")
    files = {f"{n}.png": encoded(case(n)[0]) for n in range(3)} if task == "classify" else [volume]
    job = service.ended(service.send("predictions", files, panel=task))
    for result, label in zip(job["outcome"]["results"], labels, strict=False):
        drawn = {"planes": [{"plane": 3, "runs": [[0, 100], [2, 476]]}]}
        given = {"label": label} if task == "classify" else drawn
        assert service.api.put(
            f"results/{result}/acceptance", json=given | {"patient": "=7"}
        ).is_success
    with accepted_cases(Site(), task) as (folder, options):
        dataset = open_dataset(folder, choices=Choices.of(options))
        assert len({each.group for each in dataset.cases}) == 1
        if task == "classify":
            assert sorted(dataset.classes) == sorted(labels)
        else:
            scan, mask = dataset.for_labels(labels).load(dataset.cases[0])
            assert np.array_equal(scan.pixels, medquorum.read(volume).pixels)
            assert np.count_nonzero(scan.grid.upright.apply(mask.labels)[3] == 2) == 476


def test_the_page_offers_every_recipe():
    from medquorum.training.methods import CLASSIFIERS, LUNG_RECIPES, RECIPES

    script = (ROOT / "src/medquorum/service/static/datasets.js").read_text()
    offered = [
        set(json.loads(each)) for each in re.findall(r"(?:segment|classify): (\[.*\])", script)
    ]
    assert offered == [{*RECIPES, *LUNG_RECIPES}, set(CLASSIFIERS)]


def test_only_health_and_the_description_are_open(service):
    stranger, described = service.client("mq_wrong"), service.api.get("openapi.json").json()
    for path, methods in described["paths"].items():
        for method in methods:
            url = service.url + re.sub(r"\{\w+\}", "0" * 24, path)
            status = stranger.request(method, url, content=b"{").status_code
            assert status == (200 if path.endswith("health") else 401), path
    assert "//" not in re.sub(r"<pre>.*</pre>", "", stranger.get("docs").text)
    assert service.api.get("me", headers={"host": "other.example"}).status_code == 400
    assert service.api.get("me", headers={"origin": "http://127.0.0.1:1"}).status_code == 403
    assert service.api.post("tokens", content=iter([b" " * 60_000] * 3)).status_code == 413


def test_a_token_that_reads_cannot_manage_and_can_be_revoked(service):
    token = cli("token", "add", "ward").stdout.strip()
    reader, theirs = service.client(token), predicted(service)["id"]
    assert reader.get(f"results/{theirs}").status_code == 200
    assert reader.delete(f"results/{theirs}").status_code == 403
    assert reader.post("jobs", json={"kind": "train", "panel": "boxes"}).status_code == 403
    assert reader.post("tokens", json={"name": "me", "role": "manage"}).status_code == 403
    assert service.api.delete("tokens/ward").status_code == 204
    assert reader.get("me").status_code == 401
    log = [
        (each["who"], each["action"], each["status"]) for each in service.api.get("audit").json()
    ]
    assert ("ward", "get_result", 200) in log and log[0] == ("link", "revoke_token", 204)
    assert not any(token.encode() in file.read_bytes() for file in service.home.glob("service/*.*"))
    assert 'operation="get_result"' in service.api.get("metrics").text


def test_a_full_queue_answers_429_and_keeps_nothing(service):
    site, before = Site(), service.kept()
    with site.database.promised():
        for number in range(MOST_WAITING):
            row = "(?, 'predict', 'queued', '', '', 'filler', '', '{}', '{}')"
            columns = "id, kind, state, owner, created, title, subject, request, progress"
            site.database.rows(f"INSERT INTO jobs ({columns}) VALUES {row}", str(number))
    answer = service.send("predictions", {"a.png": BOX, "b.png": BOX}, panel="boxes")
    site.database.rows("DELETE FROM jobs WHERE title = 'filler'")
    assert answer.status_code == 429 and answer.headers["retry-after"] and service.kept() == before


def test_a_killed_service_finishes_its_jobs_once_and_a_cancelled_one_stops(service):
    files = {f"batch/{number}.png": BOX for number in range(150)}
    answer, unwanted = (service.send("predictions", files, panel="boxes") for _ in range(2))
    service.api.post(f"jobs/{unwanted.json()['id']}/cancel")
    service.ended(answer, lambda job: job["progress"]["stage"] == "Predicting")
    service.kill()
    service.start()
    results = service.ended(answer)["outcome"]["results"]
    listed = service.api.get("results", params={"search": "batch/", "limit": 200}).json()["results"]
    assert sorted(each["id"] for each in listed) == sorted(results) and len(results) == 150
    assert service.ended(unwanted)["state"] == "cancelled"
    service.ended(answer, lambda _: not any((service.home / "service/uploads").iterdir()))


@pytest.mark.filterwarnings("ignore")
def test_schemathesis_finds_no_server_error(service):
    import schemathesis

    schema = schemathesis.openapi.from_dict(service.api.get("openapi.json").json())
    real = {"result": predicted(service)["id"], "panel": "boxes"}

    for operation in (each.ok() for each in schema.get_all_operations()):

        @settings(max_examples=EXAMPLES, suppress_health_check=list(HealthCheck))
        @given(operation.as_strategy())
        def answers(case):
            if case.method != "DELETE":
                case.path_parameters = {
                    n: real.get(n, v) for n, v in (case.path_parameters or {}).items()
                }
            response = case.call(base_url=service.url, headers=dict(service.api.headers))
            assert response.status_code < 500

        answers()


def test_beyond_loopback_it_needs_tls(tmp_path, new_home):
    new_home()
    refused = cli("serve", "--host", "0.0.0.0")
    assert refused.returncode == 2 and "--behind-proxy" in refused.stderr


@needs("openssl")
def test_it_serves_tls_and_is_alone_in_its_home(tmp_path, new_home):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True)
    secure = Service(new_home(), "--certificate", certificate, "--key", key)
    try:
        assert secure.url.startswith("https://") and secure.api.get("me").json()["role"] == "manage"
        assert "Another service" in cli("serve", "--port", "0").stderr
    finally:
        secure.kill()


def test_a_database_from_a_later_version_is_left_alone(new_home):
    (new_home() / "service").mkdir(parents=True)
    with sqlite3.connect(new_home() / "service/service.sqlite") as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(medquorum.MedquorumError, match="newer medquorum"):
        Site()
