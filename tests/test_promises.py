import re
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, python

import medquorum


def test_predict_and_evaluate_never_import_torch(trained, outside, tmp_path):
    code = """
import sys, medquorum
model, data, out = sys.argv[1:]
medquorum.predict(data, model, out + "/masks")
medquorum.evaluate(data, model, out + "/report")
print(sorted({"torch", "onnx", "onnxruntime"} & set(sys.modules)))
"""
    assert python(code, trained.path, outside, tmp_path).stdout.strip() == "['onnxruntime']"


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_nothing_opens_a_connection(trained, outside, tmp_path, new_home, monkeypatch):
    # Libraries' telemetry runs in native code, and keeps quiet under CI.
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    new_home()
    code = """
import socket, sys, medquorum
data, out = sys.argv[1:]
model = medquorum.train(data, out + "/m.mqm", steps=1)
medquorum.predict(data, model, out + "/masks")
medquorum.evaluate(data, model, out + "/report")
with socket.create_server(("127.0.0.1", 0)) as own:
    socket.create_connection(own.getsockname()).close()
"""
    log = tmp_path / "calls"
    trace = ["strace", "-f", "--seccomp-bpf", "-o", log, "-e", "trace=connect,sendto,sendmmsg"]
    subprocess.run([*trace, sys.executable, "-c", code, outside, tmp_path], check=True)
    calls = [line for line in log.read_text().splitlines() if "AF_INET" in line]
    # The one call is the script's own, which shows that the trace would see others.
    assert len(calls) == 1 and "127.0.0.1" in calls[0]


def test_the_python_examples_in_the_docs_run(site, outside, tmp_path, monkeypatch):
    shutil.copytree(site, tmp_path / "my-scans")
    shutil.copytree(outside, tmp_path / "new-scans")
    shutil.copy(outside / "images/scan000.png", tmp_path / "scan.png")
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    exec("".join(blocks).replace("minutes=5", "steps=3"), {})
    assert (tmp_path / "report/report.html").exists()
    assert (tmp_path / "out/results.csv").exists()


@pytest.mark.slow
def test_the_demo_shares_a_folder_out_among_three_sites(site, tmp_path):
    evaluation = medquorum.demo(site, tmp_path, minutes=0.01)
    assert [member.name for member in evaluation.members] == ["site-a", "site-b", "site-c"]
    assert evaluation.cases + evaluation.left_out_as_used == 80
    assert 8 <= evaluation.cases <= 16
