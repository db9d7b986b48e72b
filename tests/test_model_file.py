import json
import stat
import zipfile

import onnx
import pytest
from helpers import ROOT, cli, dark_box, darkness, graph, write_model
from hypothesis import given
from hypothesis import strategies as st

import medquorum
from medquorum import RefusedModelError
from medquorum.models import archive, vetting


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model.mqm")


def rezip(path, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as old:
        parts = {name: old.read(name) for name in old.namelist()} | change
    with zipfile.ZipFile(path, "w", compression) as new:
        for name, data in parts.items():
            if data is not None:
                new.writestr(name, data)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"network.onnx": darkness(0.9).SerializeToString()}, "changed after signing"),
        ({"card.json": b"{}"}, "changed after signing"),
        ({"../extra.py": b"pass"}, "changed after signing"),
        ({"manifest.json": b'{"format": 1, "files": {}}'}, "signature does not match"),
        ({"manifest.json": b'{"format": 2}'}, "newer format 2"),
        ({"manifest.json": b"[" * 100_000}, "damaged"),
        ({"signature.json": None}, "not signed"),
        ({f"{n}.onnx": b"" for n in range(500)}, "too many parts"),
    ],
)
def test_a_changed_file_is_refused(model, change, reason):
    rezip(model, change)
    with pytest.raises(RefusedModelError, match=reason):
        medquorum.load(model)


def test_a_zip_bomb_is_refused(model):
    rezip(model, {"network.onnx": bytes(50_000_000)}, zipfile.ZIP_DEFLATED)
    with pytest.raises(RefusedModelError, match="zip bomb"):
        medquorum.load(model)


@given(st.data())
def test_no_damage_changes_what_runs(model, data):
    original = model.read_bytes()
    damaged = bytearray(original)
    damaged[data.draw(st.integers(0, len(original) - 1))] ^= data.draw(st.integers(1, 255))
    try:
        contents = archive.unpack(bytes(damaged), model)
    except RefusedModelError:
        return
    assert contents == archive.unpack(original, model)


def test_a_stranger_is_refused_until_trusted_and_again_after(tmp_path, new_home):
    theirs = new_home("theirs")
    model = write_model(tmp_path / "theirs.mqm")
    key = cli("trust", "key").stdout.strip()
    assert stat.S_IMODE((theirs / "signing-key.json").stat().st_mode) == 0o600

    new_home("ours")
    with pytest.raises(RefusedModelError, match=f"trust add {key}"):
        medquorum.load(model)
    assert "NOT TRUSTED" in cli("model", "show", model).stdout
    assert cli("trust", "add", key, "--name", "North").returncode == 0
    assert json.loads(cli("trust", "list", "--json").stdout)["signers"] == [
        {"name": "North", "key": key}
    ]
    assert medquorum.load(model).predict(dark_box()).mask.labels.any()
    assert cli("trust", "remove", "North").returncode == 0
    with pytest.raises(RefusedModelError, match="no longer trust its signer, North"):
        medquorum.load(model)


def reading_a_file():
    network = graph("outline = Add(x, secret)")
    tensor = network.graph.initializer.add(name="secret", data_type=1, dims=[1])
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="notes.txt")
    return network


LOOP = """
    n = Constant <value = int64 {9999999999}> ()
    outline = Loop (n, , x) <body = b (int64 i, bool c, float[] v) => (bool d, float[] w) {
        d = Identity(c)
        w = Identity(v)
    }>
"""
HUNGRY = """
    size = Constant <value = int64[3] {4, 16000, 16000}> ()
    one = ReduceMax <keepdims = 0> (x)
    huge = Expand(one, size)
    most = ReduceMax <keepdims = 0> (huge)
    outline = Mul(x, most)
"""
SIZED_BY_PIXELS = """
    flat = Constant <value = int64[1] {1}> ()
    most = ReduceMax <keepdims = 0> (x)
    whole = Cast <to = 7> (most)
    size = Reshape(whole, flat)
    grown = ConstantOfShape(size)
    outline = Add(x, grown)
"""


@pytest.mark.parametrize(
    ("network", "reason"),
    [
        (reading_a_file(), "external files"),
        (graph(LOOP), "loops"),
        (graph("outline = com.example.Run(x)"), "unknown operator 'Run'"),
        (graph(HUNGRY), "GB of memory"),
        (graph(SIZED_BY_PIXELS), "depends on the picture"),
        (graph("outline = Concat <axis = 1> (x, x)"), "does not fit its labels"),
    ],
)
def test_a_signed_but_unsafe_graph_is_refused(tmp_path, network, reason):
    with pytest.raises(RefusedModelError, match=reason):
        medquorum.load(write_model(tmp_path / "unsafe.mqm", network))


def test_the_trial_has_a_time_limit_and_runs_once(tmp_path, monkeypatch):
    known, new = (write_model(tmp_path / f"{n}.mqm", darkness(n)) for n in (0.41, 0.42))
    medquorum.load(known)
    monkeypatch.setattr(vetting, "MAX_SECONDS", 0)
    assert medquorum.load(known).members
    with pytest.raises(RefusedModelError, match="took over 0 s"):
        medquorum.load(new)


def test_a_card_cannot_name_an_unknown_step(tmp_path):
    card = {"task": "segment", "labels": ["lesion"], "steps": [{"step": "exec"}]}
    (tmp_path / "m.mqm").write_bytes(archive.pack({"card.json": json.dumps(card).encode()}))
    with pytest.raises(RefusedModelError, match="card is not valid"):
        medquorum.load(tmp_path / "m.mqm")


def test_a_stored_file_of_format_1_still_opens(new_home):
    new_home()
    stored = ROOT / "tests" / "stored" / "format-1.mqm"
    medquorum.trust(medquorum.describe(stored).signer, "the past")
    assert medquorum.load(stored).predict(dark_box()).measurements["area_px"] == pytest.approx(
        1536, rel=0.03
    )
