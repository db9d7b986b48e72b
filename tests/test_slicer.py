"""The calls of 3D Slicer's plug-in, in its order, made by MONAI Label's own client."""

import numpy as np
import pytest
import SimpleITK
from makers import AFFINE, chest, nifti
from serving import Service

import medquorum

monai = pytest.importorskip("monailabel.client.client", reason="make test installs MONAI Label")

SEGMENTS = [{"name": n, "idx": i} for i, n in enumerate(["liver", "left lung", "right lung"], 1)]


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    running = Service(tmp_path_factory.mktemp("slicer") / "home")
    running.api.post("panels", json={"name": "new", "task": "segment", "labels": ["liver"]})
    yield running
    running.kill()
    assert 'File "' not in running.log.read_text()


@pytest.fixture
def client(service, tmp_path):
    def signed_in(name="reader"):
        own = monai.MONAILabelClient(service.url, str(tmp_path), name)
        assert own.auth_enabled()
        own.update_auth(own.auth_token(name, service.token))
        return own

    return signed_in


def labelled(path, labels, like):
    image = SimpleITK.GetImageFromArray(labels)
    image.CopyInformation(SimpleITK.ReadImage(like))
    SimpleITK.WriteImage(image, path)
    return str(path)


def test_it_needs_a_token_and_lists_the_panels_for_volumes(service, client):
    stranger = monai.MONAILabelClient(service.url)
    assert not stranger.auth_valid_token() and client().auth_valid_token()
    for call in (stranger.info, lambda: stranger.auth_token("me", "guess")):
        with pytest.raises(monai.MONAILabelClientException) as refusal:
            call()
        assert refusal.value.status_code == 401
    info = client().info()
    assert list(info["models"]) == ["lung-ct"] and info["labels"] == [
        "right lung",
        "left lung",
        "liver",
    ]
    assert service.api.get("pacs").status_code == 404


def test_a_volume_is_segmented_and_its_correction_joins_the_data_set(service, client, tmp_path):
    volume = str(nifti(tmp_path / "tmp1.nii.gz", chest()[0][::-1], AFFINE * [1, 1, -1, 1]))
    session = client().create_session(volume)["session_id"]
    assert client().get_session(session)
    file, said = client().infer("lung-ct", "2: Thorax", {}, session_id=session)
    image, source = SimpleITK.ReadImage(file), SimpleITK.ReadImage(volume)
    labels = SimpleITK.GetArrayFromImage(image)
    assert (
        file.endswith(".nrrd") and labels.dtype == np.uint8 and image.IsSameImageGeometryAs(source)
    )
    assert np.array_equal(labels, medquorum.load("lung-ct").predict(volume).mask.labels)
    assert said["label_names"] == {"right lung": 1, "left lung": 2}
    assert client().remove_session(session) == client().get_session(session) == {}

    own = client()
    own.upload_image(volume, "2: Thorax")
    for cleared in (5, 7):
        labels[cleared] = 0
        exported = labelled(tmp_path / "l.nii.gz", np.uint8([0, 3, 2])[labels], volume)
        saved = own.save_label("2: Thorax", exported, params={"label_info": SEGMENTS})
    assert own.info()["datastore"]["completed"] == 1
    result = service.api.get(f"results/{saved['result']}").json()
    assert (result["status"], result["panel"]) == ("accepted", "lung-ct")
    (kept := tmp_path / "kept.nii.gz").write_bytes(
        service.api.get(f"results/{saved['result']}/files/mask.nii.gz").content
    )
    assert np.array_equal(SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(kept)), labels)
    assert not any((service.home / "service/uploads").iterdir())


def test_a_label_that_does_not_fit_is_refused_with_the_reason(service, client, tmp_path):
    volume, labels = str(nifti(tmp_path / "v.nii.gz", chest(1)[0])), chest(1)[1]
    client().upload_image(volume, "scan")
    elsewhere = str(nifti(tmp_path / "far.nii.gz", labels, AFFINE + 900 * np.eye(4, k=3)))
    both = labelled(tmp_path / "both.nii.gz", labels, volume)
    for who, label, said in (
        ("reader", both, "No panel has all of liver, left lung"),
        ("reader", elsewhere, "Mask far.nii.gz lies elsewhere in the patient than its image scan"),
        ("another", both, "Upload it again"),
    ):
        with pytest.raises(monai.MONAILabelClientException) as refusal:
            client(who).save_label("scan", label, params={"label_info": SEGMENTS})
        assert said in refusal.value.msg and str(service.home) not in refusal.value.msg
    liver = labelled(tmp_path / "liver.nrrd", np.minimum(labels, 1), volume)
    assert client().save_label("scan", liver, params={"label_info": SEGMENTS})["panel"] == "new"
    assert client().infer("lung-ct", "any", {}, file=volume)[1]["volume_ml"] > 0
