import csv
import io
import re
import signal
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pydicom
import pytest
from helpers import DATA, ROOT, case, cli, dark_box, needs, needs_data, write_model
from hospital import ORTHANC, PLUGIN, RULES, Node, Orthanc, encoded, eventually, free_port
from makers import chest, saved, slices, ultrasound
from pydicom import uid
from pynetdicom import AE, AllStoragePresentationContexts, evt

import medquorum
from medquorum.pacs.dimse import DimseArchive
from medquorum.pacs.peer import deliver
from medquorum.pacs.settings import Destination, Rule, Settings, read_settings
from medquorum.scans.dicom import codecs

pytestmark = [
    needs(ORTHANC, "dcmdump"),
    pytest.mark.skipif(not PLUGIN.exists(), reason="Orthanc's DICOMweb plug-in is not installed"),
]


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory):
    running = Orthanc(tmp_path_factory.mktemp("orthanc"))
    yield running
    running.stop()


@pytest.fixture(scope="module")
def node(orthanc, tmp_path_factory):
    running = Node(tmp_path_factory.mktemp("node") / "home", orthanc)
    yield running
    running.kill()
    logs = running.log.read_text() + (running.home / "service/audit.log").read_text()
    assert 'File "' not in logs and "Phantom" not in logs and "patient-" not in logs


def ct(patient, seed=0, **tags):
    images = slices(
        chest(seed)[0], PatientID=patient, **{"SeriesDescription": "Thorax 10 mm"} | tags
    )
    for number, image in enumerate(images, 1):
        image.InstanceNumber = number
    return images


def files(folder, images):
    return [saved(folder / f"{image.PatientID}-{n}.dcm", image) for n, image in enumerate(images)]


def modalities(results):
    return {each.Modality for each in results}


def associated(node, kind=uid.CTImageStorage):
    entity = AE("SCANNER")
    entity.add_requested_context(kind, uid.ExplicitVRLittleEndian)
    return entity.associate("127.0.0.1", node.port, ae_title="MEDQUORUM")


def test_a_ct_and_an_ultrasound_from_orthanc_get_results_in_their_study(orthanc, node):
    images, picture = ct("patient-1"), ultrasound(case(1)[0], PatientID="patient-2")
    sent = orthanc.add([*images, picture])
    orthanc.send(sent)
    node.settled()
    results = orthanc.results(images[0].StudyInstanceUID)
    assert modalities(results) == {"SEG", "RTSTRUCT", "SR", "OT"}
    assert modalities(orthanc.results(picture.StudyInstanceUID)) == {"SEG", "SR", "OT"}
    query = {"Level": "Study", "Query": {"PatientID": "patient-?"}}
    studies = orthanc.api.post("tools/find", json=query).json()
    assert len(studies) == 2

    # A rule that forwards whole studies sends the sources again, with our results.
    orthanc.send(studies)
    node.settled()
    assert len(node.standing()["series"]) == 2 and len(node.listed("patient-")) == 2
    assert len(orthanc.results(images[0].StudyInstanceUID)) == len(results)


def test_only_listed_callers_get_in(node, tmp_path):
    assert node.storescu(program="echoscu").returncode == 0
    sent = files(tmp_path, ct("patient-stranger")[:1])
    for who in ({"title": "STRANGER"}, {"title": "FAR"}, {"called": "OTHER"}):
        assert "Association Rejected" in node.storescu(*sent, **who).stderr
    assert "'FAR' at 127.0.0.1" in node.log.read_text()
    entity = AE("SCANNER")
    entity.add_requested_context(uid.CTImageStorage)
    unlisted = entity.associate("127.0.0.1", node.port, bind_address=("127.0.0.77", 0))
    assert not unlisted.is_established and "Refused 127.0.0.77" in node.log.read_text()


def test_every_syntax_that_we_decode_is_accepted_and_lossless_is_preferred(node):
    entity = AE("SCANNER")
    syntaxes = [*uid.UncompressedTransferSyntaxes, *codecs.SYNTAXES]
    for syntax in [*syntaxes, [uid.JPEGBaseline8Bit, uid.RLELossless], uid.MPEG2MPML]:
        entity.add_requested_context(uid.UltrasoundImageStorage, syntax)
    association = entity.associate("127.0.0.1", node.port, ae_title="MEDQUORUM")
    agreed = [each.transfer_syntax[0] for each in association.accepted_contexts]
    association.release()
    assert agreed == [*syntaxes, uid.RLELossless]


@needs_data
def test_real_compressed_ultrasound_comes_through(node):
    for name, option in (("US1_J2KR", "-xv"), ("OBXXXX1A_rle_2frame", "-xr")):
        assert node.storescu(option, DATA / f"formats/dicom/{name}.dcm").returncode == 0
    node.settled()
    frames = node.listed("11-05-25-142825")
    assert len(node.listed("13US1")) == 1 and len(frames) == 2
    delivery = node.api.get(f"results/{frames[0]['id']}").json()["delivery"]
    assert delivery["due"] is None and "no DICOM SEG" in delivery["note"]


@pytest.mark.parametrize(
    ("first", "late"),
    [(np.s_[::2], np.s_[1::2]), (np.s_[1:], np.s_[:1]), (np.s_[:-1], np.s_[-1:])],
    ids=["every second", "the first", "the last"],
)
def test_missing_slices_are_named_and_late_ones_bring_a_new_answer(orthanc, node, first, late):
    images = ct(patient := f"patient-late{first.start}{first.stop}")
    ids = orthanc.add(images)
    orthanc.send(ids[first])
    node.settled()
    (partial,) = node.listed(patient)
    assert partial["status"] == "review" and "lacks slices" in partial["message"]
    (report,) = orthanc.results(images[0].StudyInstanceUID, Modality="SR")
    assert report.SeriesDescription.startswith("REVIEW") and b"lacks slices" in encoded(report)
    orthanc.send(ids[late])
    node.settled()
    (whole,) = node.listed(patient)
    assert whole["viewing"]["shape"][0] == len(images) and "slices" not in whole["message"]
    assert len(orthanc.results(images[0].StudyInstanceUID, Modality="SR")) == 2


def test_without_the_archives_count_numbers_and_broken_transfers_tell(node, tmp_path):
    cut, stalled = ct("patient-cut")[:-1], ct("patient-stalled")[:-1]
    broken, held = associated(node), associated(node)
    for association, images in ((broken, cut), (held, stalled)):
        assert all(association.send_c_store(image).Status == 0 for image in images)
    broken.abort()
    node.storescu(*files(tmp_path, [*ct("patient-thin")[::2], cut[0]]))
    node.settled()
    for patient in ("patient-cut", "patient-stalled"):
        assert "transfer broke off" in node.listed(patient)[0]["message"]
    held.release()
    eventually(lambda: all("transfer" not in e["message"] for e in node.listed("patient-stalled")))
    assert "7 images came, numbered up to 13" in node.listed("patient-thin")[0]["message"]


def test_two_patients_never_mix_even_under_the_same_uids(node, tmp_path):
    one, other = ct("patient-a", 1), ct("patient-b", 2)
    for image, twin in zip(one, other, strict=True):
        for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"):
            twin[keyword].value = image[keyword].value
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda images: node.storescu(*files(tmp_path, images)), (one, other)))
    node.settled()
    for images in (one, other):
        (result,) = node.listed(images[0].PatientID)
        assert "another patient's" in result["message"]
        for index, image in enumerate(images):
            plane = node.api.get(f"results/{result['id']}/planes/pixels/{index}").content
            assert plane == (image.pixel_array.astype(np.int16) - 2048).tobytes()


def test_a_series_that_comes_again_with_other_content_is_answered_again(node, tmp_path):
    images = ct("patient-mended")
    for spacing in (6, 5):
        for image in images:
            image.PixelSpacing, image.PatientName = [spacing] * 2, "Test^Phantom" + "^" * spacing
        node.storescu(*files(tmp_path, images))
        node.settled()
        (result,) = node.listed("patient-mended")
        assert result["viewing"]["spacing"] == [10, spacing, spacing]


@pytest.mark.parametrize("status", [0x0122, 0xA700])
def test_an_archive_that_turns_down_the_seg_gets_the_rest(tmp_path, status):
    def store(event):
        is_seg = event.request.AffectedSOPClassUID == uid.SegmentationStorage
        stored.extend([] if is_seg else [event.dataset.Modality])
        return status if is_seg else 0

    entity, stored = AE("OLD"), []
    entity.supported_contexts = AllStoragePresentationContexts
    server = entity.start_server(("127.0.0.1", 0), False, evt_handlers=[(evt.EVT_C_STORE, store)])
    to = Destination(ae_title="OLD", host="127.0.0.1", port=server.server_address[1])
    medquorum.predict(
        saved(tmp_path / "a.dcm", ultrasound(dark_box())),
        write_model(tmp_path / "a.mqm"),
        tmp_path,
        formats="seg,sr,overlay",
    )
    archive = DimseArchive(Settings(rules=[Rule(panel="a")]), to)
    try:
        said = deliver(
            archive,
            ["overlay", "seg", "sr"],
            lambda kind, _: [pydicom.dcmread(tmp_path / f"a.{kind}.dcm")],
        )
    except medquorum.MedquorumError as error:
        said = str(error)
    server.shutdown()
    assert stored == ["SR", "OT"] and ("no DICOM SEG" if status == 0x0122 else "A700") in said


def test_a_description_may_hold_a_comma_and_a_tag_may_be_blank():
    rule = Rule(panel="a", body_part=["CHEST", ""], description="Thorax 1,5 mm")
    assert rule.takes("CT", "", "THORAX 1,5 mm B30") and not rule.takes("CT", "", "Abdomen 5 mm")
    assert not rule.takes("CT", "HEAD", "Thorax 1,5 mm")


def test_tags_are_never_paths_and_a_series_that_no_rule_takes_is_listed(node):
    (image,) = ct("../../patient-up", SeriesDescription="<b>Head</b>")[:1]
    with pydicom.config.disable_value_validation():
        image.SeriesInstanceUID = image.StudyInstanceUID = "../../../up"
        association = associated(node)
        assert association.send_c_store(image).Status == 0
        del image.SeriesInstanceUID
        assert association.send_c_store(image).Status == 0xC000
    association.release()
    node.settled()
    (listed,) = [each for each in node.standing()["series"] if "Head" in each["description"]]
    assert (listed["outcome"], listed["images"]) == ("No rule takes it.", 1)
    kept = list((node.home / "service/received").rglob("*"))
    assert all(re.fullmatch(r"[0-9a-f]{24}(\.dcm)?", each.name) for each in kept)
    assert not list(node.home.parent.rglob("*up*[!s]"))


def test_stow_from_orthanc_then_a_correction_goes_back(orthanc, node):
    images = ct("patient-stow")
    server = {"Url": f"{node.url}/api/v1/dicom-web/"}
    server["HttpHeaders"] = {"Authorization": f"Bearer {node.token}"}
    orthanc.api.put("dicom-web/servers/ai", json=server).raise_for_status()
    sent = orthanc.api.post("dicom-web/servers/ai/stow", json={"Resources": orthanc.add(images)})
    assert sent.status_code == 200, sent.text
    node.settled()
    (result,) = node.listed("patient-stow")
    path, (_, rows, columns) = f"results/{result['id']}", result["viewing"]["shape"]
    cleared = {"plane": result["viewing"]["start"], "runs": [[0, rows * columns]]}
    node.api.put(f"{path}/acceptance", json={"planes": [cleared]})
    assert node.api.get(path).json()["delivery"]["outdated"]
    assert node.api.put(f"{path}/delivery").status_code == 202
    node.settled()
    found = orthanc.results(images[0].StudyInstanceUID, Modality="SEG")
    after, before = sorted(found, key=lambda each: each.NumberOfFrames)
    assert after.SeriesDescription.startswith("ACCEPTED")
    assert after.NumberOfFrames == before.NumberOfFrames - 2
    assert after.SegmentSequence[0].SegmentAlgorithmType == "SEMIAUTOMATIC"
    download = pydicom.dcmread(io.BytesIO(node.api.get(f"{path}/files/seg.dcm").content))
    assert (download.SOPInstanceUID, download.PixelData) == (after.SOPInstanceUID, after.PixelData)
    overlays = zipfile.ZipFile(io.BytesIO(node.api.get(f"{path}/files/overlay.zip").content))
    assert pydicom.dcmread(overlays.open("002.dcm")).pixel_array.shape[1:] == (512, 3)


def test_stow_says_which_instances_it_did_not_take(node):
    good = ultrasound(case(2)[0], PatientID="patient-web")

    def post(path, *parts):
        body = b"".join(b"--b\r\nContent-Type: application/dicom\r\n\r\n%b\r\n" % p for p in parts)
        kind = {"content-type": 'multipart/related; type="application/dicom"; boundary=b'}
        return node.api.post(f"dicom-web/{path}", content=body + b"--b--\r\n", headers=kind)

    mixed = post("studies", encoded(good), b"no DICOM")
    answer = pydicom.Dataset.from_json(mixed.json())
    assert mixed.status_code == 202 and answer.FailedSOPSequence[0].FailureReason == 0xC000
    assert answer.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == good.SOPInstanceUID
    assert post("studies/1.2.3", encoded(good)).status_code == 409
    assert post(f"studies/{good.StudyInstanceUID}", encoded(good)).status_code == 200
    assert node.api.post("dicom-web/studies", content=encoded(good)).status_code == 415
    assert node.client(None).post("dicom-web/studies").status_code == 401


def test_predict_works_through_the_archive_and_resumes(orthanc, tmp_path):
    studies = [ct(f"archived-{seed}", seed) for seed in (1, 2)]
    orthanc.add([*studies[0], *studies[1][1:], ultrasound(case(1)[0], PatientID="archived-1")])
    address, out = f"{orthanc.url}/dicom-web", tmp_path / "out"
    asked = {"query": "patient id=archived-*", "store": True}
    done = medquorum.predict(address, "lung-ct", out, **asked)
    assert sorted("may lack slices" in row["message"] for row in done.rows) == [False, True]
    for images in studies:
        assert modalities(orthanc.results(images[0].StudyInstanceUID)) == {"SEG", "SR", "OT"}
    orthanc.add(studies[1][:1])
    again = cli(
        "predict", address, "-m", "lung-ct", "-o", out, "--query", asked["query"], "--store"
    )
    assert again.returncode == 0 and "2 scans (1 already done)" in again.stdout, again.stderr
    rows = list(csv.DictReader((out / "results.csv").open()))
    assert len(rows) == 2 and not any("slices" in row["message"] for row in rows)
    assert all((out / row["mask"]).exists() for row in rows) and not (out / ".fetched").exists()
    one = f"{address}/studies/{studies[0][0].StudyInstanceUID}"
    assert len(medquorum.predict(one, "breast-ultrasound", tmp_path / "us", force=True).rows) == 1


def test_an_archive_that_cannot_be_used_is_explained(orthanc, tmp_path):
    address = f"{orthanc.url}/dicom-web"
    for source, query, said in (
        (address, "Patient=7", "DICOM has no tag 'Patient'"),
        (address, "PatientID=nobody", "has no series with PatientID=nobody, Modality=CT"),
        (orthanc.url, "PatientID=7", "Check the address"),
        (f"http://me:secret@127.0.0.1:{free_port()}/web", (), r"Cannot reach http://127\.0\.0\.1"),
        (tmp_path, "PatientID=7", "are for an archive"),
    ):
        with pytest.raises(medquorum.MedquorumError, match=said):
            medquorum.predict(source, "lung-ct", tmp_path / "out", query=query)


def test_results_wait_for_the_destination_across_a_kill(orthanc, node, tmp_path):
    answered, unanswered = ct("patient-down"), ct("patient-killed")
    orthanc.stop()
    node.storescu(*files(tmp_path, answered))
    assert "does not answer" in eventually(lambda: node.standing()["trouble"])
    assert node.storescu(*files(tmp_path, unanswered)).returncode == 0
    node.kill()
    orthanc.start()
    node.start()
    node.settled()
    for images in (answered, unanswered):
        assert len(orthanc.results(images[0].StudyInstanceUID, Modality="SEG")) == 1
        assert len(node.listed(images[0].PatientID)) == 1


def test_a_full_disk_loses_nothing_and_old_scans_are_deleted(orthanc, node, tmp_path):
    accepted = [each["id"] for each in node.listed("") if each["status"] == "accepted"]
    # A file where the folder belongs makes the job fail, as a full disk would.
    results = node.home / "service/results"
    results.rename(aside := results.with_name("aside"))
    results.touch()
    images = ct("patient-dropped")
    assert node.storescu(*files(tmp_path, images)).returncode == 0
    node.settled()
    results.unlink()
    aside.rename(results)
    assert not orthanc.results(images[0].StudyInstanceUID)
    held = associated(node)
    node.process.send_signal(signal.SIGINT)
    node.process.communicate(timeout=20)
    held.abort()
    full = "keep_free_gb = 1e9\nkeep_files_hours = 0\nkeep_results_days = 1e-9"
    node.file.write_text(node.file.read_text().replace("keep_free_gb = 0.1", full))
    node.start()
    eventually(lambda: orthanc.results(images[0].StudyInstanceUID))
    kept = [each for each in node.listed("") if each["patient"] != "patient-dropped"]
    assert [each["id"] for each in kept] == accepted
    assert [e["patient"] for e in node.standing()["series"] if "Thorax" in e["description"]] == [
        "patient-dropped"
    ]
    assert len(list(node.home.glob("service/received/*"))) == len(node.standing()["series"])
    refused = node.storescu("-v", *files(tmp_path, ct("patient-full")))
    assert "Refused: OutOfResources" in refused.stderr and refused.returncode


@pytest.mark.slow
@needs("openssl")
def test_over_tls_both_sides_show_certificates(tmp_path):
    def certificate(name):
        made = tmp_path / f"{name}.key", tmp_path / f"{name}.pem"
        request = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -addext"
        options = ["subjectAltName=IP:127.0.0.1", "-keyout", made[0], "-out", made[1]]
        subprocess.run([*request.split(), *options], check=True, capture_output=True)
        return made

    (key, own), stranger = certificate("hospital"), certificate("stranger")
    port = free_port()
    secure = {"Host": "127.0.0.1", "AET": "MEDQUORUM", "Port": port, "UseDicomTls": True}
    orthanc = Orthanc(
        tmp_path / "orthanc",
        DicomTlsEnabled=True,
        DicomTlsCertificate=str(own),
        DicomTlsPrivateKey=str(key),
        DicomTlsTrustedCertificates=str(own),
        DicomModalities={"ai": secure},
    )
    orthanc.node_port = port
    tls = '[tls]\ncertificate = "hospital.pem"\nkey = "hospital.key"\nauthority = "hospital.pem"'
    node = Node(tmp_path / "home", orthanc, rules=RULES + tls)
    try:
        assert node.storescu(program="echoscu").returncode
        assert node.storescu("+tls", *stranger, "+cf", own, program="echoscu").returncode
        orthanc.send(orthanc.add(images := ct("patient-tls")))
        node.settled()
        assert "SEG" in modalities(orthanc.results(images[0].StudyInstanceUID))
    finally:
        node.kill()
        orthanc.stop()


@pytest.mark.slow
def test_the_destination_may_speak_dicomweb(tmp_path):
    orthanc = Orthanc(tmp_path / "orthanc")
    node = Node(tmp_path / "home", orthanc, to=f'url = "{orthanc.url}/dicom-web"')
    try:
        orthanc.send(orthanc.add(images := ct("patient-url"))[:-1])
        node.settled()
        assert modalities(orthanc.results(images[0].StudyInstanceUID)) == {
            "SEG",
            "RTSTRUCT",
            "SR",
            "OT",
        }
        assert "13 of the archive's 14" in node.listed("patient-url")[0]["message"]
    finally:
        node.kill()
        orthanc.stop()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "rules: it must be given"),
        ('[[rules]]\npanle = "a"', "rules 1 panle: there is no such setting"),
        ('[[rules]]\npanel = "a"\nformats = "SEG, pdf"', "no format 'pdf'"),
        ('[[rules]]\npanel = "a"\ncrop = "half"', "takes margins"),
        ("port = ", "is not TOML"),
        ('[rules]\npanel = "a"', "each rule starts with"),
        (f'[callers]\nCT = "10.2.0"{RULES}', "is no address"),
        (f'host = "0.0.0.0"\n[callers]\nCT = "10.0.0.0/8"{RULES}', "in the clear"),
        (f'[callers]\n{"A" * 17} = "127.0.0.1"{RULES}', "1 to 16"),
        (f'[destination]\nhost = "127.0.0.1"{RULES}', "give either"),
    ],
)
def test_a_wrong_settings_file_names_its_fault(tmp_path, text, said):
    (file := tmp_path / "pacs.toml").write_text(text)
    with pytest.raises(medquorum.MedquorumError, match=rf"pacs\.toml.*{said}"):
        read_settings(file)


def test_the_documented_settings_read_as_notepad_saves_them(tmp_path):
    text = re.search(r"```toml\n(.*?)```", (ROOT / "docs/pacs.md").read_text(), re.S)[1]
    (file := tmp_path / "pacs.toml").write_text(text, "utf-8-sig", newline="\r\n")
    lungs, breast = read_settings(file).rules
    assert lungs.takes("CT", "", "LUNG1-002") and not lungs.takes("CT", "HEAD", "")
    assert breast.takes("us", "", "Left BREAST [2]") and not breast.takes("US", "", "Thyroid")
