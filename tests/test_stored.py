"""Files that a released version wrote. They are never made anew."""

import json
import shutil

from helpers import ROOT

import medquorum
from medquorum.panels.fit import stored_fit
from medquorum.service.dicom_files import maker
from medquorum.store.site import Site

STORED = ROOT / "tests" / "stored"


def test_a_fit_of_format_1(tmp_path):
    shutil.copy(STORED / "fit-1.json", tmp_path / "fit.json")
    fit = stored_fit(tmp_path)
    assert list(fit.weights.values()) == [1] and fit.voters == list(fit.weights)


def test_a_summary_of_format_1(new_home):
    new_home()
    medquorum.trust(json.loads((STORED / "summary-1.json").read_text())["signer"], "North")
    (site,) = medquorum.report(STORED / "summary-1.json").sites
    assert (site.name, site.cases, site.scores["false_alarms"]["n"]) == ("North", 40, 10)


def test_a_service_of_version_1(new_home):
    shutil.copytree(STORED / "service-1", new_home() / "service")
    site = Site()
    results = site.results
    assert site.inbox.latest(1) == [] and site.outbox.next() is None
    (reading,) = results.page("box.png P7", None, 10).results
    assert (reading.status, reading.members[0].name) == ("accepted", "a")
    assert results.mask(reading).labels.sum() == 64
    with results.stack(reading) as stack:
        assert stack.scan().pixels[10, 10] == 10 and stack.plane("mask", 0).sum() == 92


def test_a_service_of_version_2(new_home):
    shutil.copytree(STORED / "service-2", new_home() / "service")
    site = Site()
    (series,), delivery = site.inbox.latest(10), site.outbox.last_failed()
    assert series.patient == "P7" and len(site.inbox.files(series.id)) == 1
    (seg,) = maker(site, site.results.get(delivery.result))(delivery.kinds[0], ())
    assert seg.StudyInstanceUID == series.study_uid and seg.pixel_array[10, 10] == 1
