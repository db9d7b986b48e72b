import csv
import json

import cv2
import highdicom
import huggingface_hub
import numpy as np
import pydicom
import pytest
import tifffile
import timm
import torch
from helpers import case, cli, graph, kinds, python, save, write_model
from makers import instance, saved
from sklearn import metrics
from sklearn.base import clone

import medquorum
from medquorum import MedquorumError
from medquorum.datasets.classes import positive_class
from medquorum.datasets.dataset import open_dataset
from medquorum.metrics.classes import Answers, class_scores
from medquorum.metrics.ranking import rank
from medquorum.models.graph_rules import check_graph
from medquorum.models.steps import Classify, Prepare
from medquorum.training import export
from medquorum.training.classifiers import heads
from medquorum.training.classifiers.search import PAPER
from medquorum.training.encoders import Encoder, timm_network
from medquorum.training.networks.dense import ACTIVATIONS, Dense, body_of


def tissue(seed, malignant, side=48):
    """Many small nuclei or a few large ones, in the same amount of a stain that varies."""
    random = np.random.default_rng([11, seed])
    nuclei = np.zeros((side, side), np.uint8)
    for centre in random.integers(side, size=(side**2 // (64 if malignant else 400), 2)).tolist():
        cv2.circle(nuclei, centre, 2 if malignant else 5, 1, -1)
    colours = np.array([(235, 170, 210), (110, 50, 150)]) * random.uniform(0.75, 1.05)
    return (colours[nuclei] + random.normal(0, 6, (side, side, 3))).clip(0, 255).astype(np.uint8)


def biopsies(folder, count, first=0):
    for seed in range(first, first + count):
        name = "malignant" if seed // 3 % 3 == 0 else "benign"
        save(folder / name / f"patient{seed // 3}_{seed}.png", tissue(seed, name == "malignant"))
    return folder


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    return biopsies(tmp_path_factory.mktemp("lab"), 90)


@pytest.fixture(scope="module")
def classifier(lab, tmp_path_factory):
    return medquorum.train(
        lab, tmp_path_factory.mktemp("model") / "lab.mqm", steps=1, pixel_size=0.001
    )


def test_the_default_classifier_learns_texture_and_says_what_colour_achieves(classifier):
    card = classifier.card
    assert (card.task, card.labels, card.positive) == (
        "classify",
        ["benign", "malignant"],
        "malignant",
    )
    assert (card.picture_mm, card.held_out.split_by) == (0.048, "patient")
    assert card.held_out.scores["balanced_accuracy"].mean > 0.9
    assert card.held_out.scores["calibration_error"].mean < 0.15
    assert "balanced_accuracy" in card.held_out.colour_baseline


@pytest.mark.slow
def test_classifiers_go_on_from_one_another_average_and_teach(classifier, tmp_path):
    sites = [biopsies(tmp_path / str(first), 18, first) for first in (300, 600)]
    children = [
        medquorum.train(site, site.with_suffix(".mqm"), start_from=classifier, steps=1)
        for site in sites
    ]
    average = medquorum.merge(children, tmp_path / "average.mqm", average=True)
    pupil = medquorum.merge(children, tmp_path / "pupil.mqm", images=sites[0], steps=1)
    panels = [medquorum.load(each) for each in (children, average, pupil)]
    for malignant in (False, True):
        together, *merged = (each.predict(tissue(999, malignant), force=True) for each in panels)
        assert together.label == ("malignant" if malignant else "benign")
        for verdict in merged:
            assert verdict.probabilities == pytest.approx(together.probabilities, abs=0.1)


def test_predict_gives_classes_and_heat_maps_that_point_at_the_evidence(classifier, tmp_path):
    data = biopsies(tmp_path / "in", 6, first=900)
    done = cli("predict", data, "-m", classifier.path, "-o", tmp_path / "out")
    assert done.returncode == 0
    with (tmp_path / "out" / "results.csv").open() as stream:
        rows = list(csv.DictReader(stream))
    assert [row["label"] for row in rows] == ["benign"] * 3 + ["malignant"] * 3
    assert all(row["probability"] == row[f"probability {row['label']}"] for row in rows)
    assert len(list((tmp_path / "out").rglob("*.overlay.png"))) == 6
    assert medquorum.predict(data, classifier, tmp_path / "out").resumed == 6

    verdict = medquorum.load(classifier).predict(
        np.hstack([tissue(1, True)[:, :24], tissue(2, False)[:, 24:]])
    )
    left, right = (half.mean() for half in np.hsplit(verdict.heat_map(), 2))
    assert (left > right) == (verdict.label == "malignant")
    with pytest.raises(MedquorumError, match="unlike the training images"):
        medquorum.load(classifier).predict(case(0)[0])


def test_a_class_goes_into_a_dicom_report_and_overlay(classifier, tmp_path):
    source = instance(tissue(900, True), "RGB", Modality="GM")
    file = saved(tmp_path / "biopsy.dcm", source)
    (row,) = medquorum.predict(file, classifier.path, tmp_path, formats="sr,overlay").rows
    (group,) = highdicom.sr.srread(
        tmp_path / "biopsy.sr.dcm"
    ).content.get_image_measurement_groups()
    shares = {each.name.meaning: each.value for each in group.get_measurements()}
    assert group.finding_type.meaning == row["label"] == "malignant"
    assert shares["Probability of malignant"] == pytest.approx(100 * row["probability"])
    assert pydicom.dcmread(tmp_path / "biopsy.overlay.dcm").pixel_array.shape[1:] == (512, 3)
    with pytest.raises(medquorum.MedquorumError, match="seg needs a model that outlines"):
        medquorum.predict(file, classifier.path, tmp_path, formats="seg")


def test_the_report_needs_no_torch_and_repeats_the_cards_score(classifier, lab, tmp_path):
    code = "import sys, medquorum; medquorum.evaluate(*sys.argv[1:]); print('torch' in sys.modules)"
    assert python(code, lab, classifier.path, tmp_path).stdout.strip() == "False"
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["scores"]["auc"]["mean"] == classifier.card.held_out.scores["auc"].mean
    assert report["per_patient"]["accuracy"]["n"] == report["cases"] // 3
    assert np.sum(report["confusion"]) == report["cases"] == 90 - report["left_out_as_used"]
    assert (tmp_path / "report.html").read_text().count("image/svg") == 2


def test_a_table_of_classes_scores_as_the_model_that_made_it(classifier, tmp_path):
    data = biopsies(tmp_path / "in", 12, first=900)
    save(data / "benign" / "patient0_x.png", tissue(7, True))
    medquorum.predict(data, classifier, tmp_path / "out")
    own = medquorum.evaluate(data, classifier).scores
    told = medquorum.evaluate(data, predictions=tmp_path / "out").scores
    assert own["accuracy"]["mean"] == told["accuracy"]["mean"] == 12 / 13
    assert own["auc"]["mean"] == pytest.approx(told["auc"]["mean"], abs=0.03)

    table = tmp_path / "reader.csv"
    table.write_text("Image;Prediction\n" + "".join(f"{f.stem};Benign\n" for f in data.glob("*/*")))
    bare = medquorum.evaluate(data, output=tmp_path / "report", predictions=table)
    assert bare.confusion == [[7, 0], [6, 0]] and "auc" not in bare.scores
    table.write_text("image,label\npatient0_x,cyst\n")
    with pytest.raises(MedquorumError, match="the class 'cyst'"):
        medquorum.evaluate(data, predictions=table)
    rows = "".join(f"{f.stem},{f.parent.name},benign\n" for f in data.glob("*/*"))
    table.write_text(f"file,label,pred\n{rows}")
    assert medquorum.evaluate(data, predictions=table).confusion == bare.confusion
    table.write_text(f"file,label,second reader\n{rows}")
    with pytest.raises(MedquorumError, match="the title 'prediction'"):
        medquorum.evaluate(data, predictions=table)
    assert medquorum.evaluate(data / "malignant", classifier).confusion == [[0, 0], [0, 6]]


def test_a_whole_slide(classifier, tmp_path):
    slide = np.full((480, 720, 3), 243, np.uint8)
    for row, column in np.ndindex(4, 6):
        tile = tissue(500 + 6 * row + column, column < 2)
        slide[96 + 48 * row : 144 + 48 * row, 240 + 48 * column : 288 + 48 * column] = tile

    def saved(name, pixels, **scale):
        with tifffile.TiffWriter(tmp_path / name) as tiff:
            for level in range(2):
                small = np.ascontiguousarray(pixels[:: 4**level, :: 4**level])
                tiff.write(small, tile=(64, 64), subfiletype=level, metadata=None, **scale)
        return tmp_path / name

    scale = {"resolution": (10_000, 10_000), "resolutionunit": "CENTIMETER"}
    (tmp_path / "cut.svs").write_bytes(saved("a.tif", slide, **scale).read_bytes()[:300])
    inputs = [
        tmp_path / "a.tif",
        saved("b.tif", slide),
        saved("c.tif", slide[:96], **scale),
        tmp_path / "cut.svs",
    ]
    good, unscaled, bare, cut = medquorum.predict(inputs, classifier, tmp_path / "out").rows
    assert good["label"] == "malignant"
    assert "--pixel-size" in unscaled["message"] and "no stained tissue" in bare["message"]
    assert "cut.svs cannot be read" in cut["message"]

    tiles = json.loads((tmp_path / "out" / "a.geojson").read_text())["features"]
    called = {
        tuple(t["geometry"]["coordinates"][0][0]): t["properties"]["classification"]["name"]
        for t in tiles
    }
    assert called == {
        (240 + 48 * column, 96 + 48 * row): "malignant" if column < 2 else "benign"
        for row, column in np.ndindex(4, 6)
    }


def believer(path, odds, labels=("benign", "malignant"), cutoffs=(0.5, 0.5)):
    """A classifier that gives its second class these log-odds, whatever it sees."""
    body = f"""
        pooled = GlobalAveragePool(x)
        zeros = Sub(pooled, pooled)
        odds = Constant <value = float[1,2,1,1] {{0.0, {float(odds)}}}> ()
        evidence = Add(zeros, odds)
        scores = Flatten(evidence)
    """
    step = Classify(graph="network.onnx", sharpness=1, priors=[0.5, 0.5], cutoffs=list(cutoffs))
    network = graph(body, "float[N,2] scores, float[N,2,1,1] evidence")
    steps = [Prepare(size=16, channels=1), step]
    return write_model(path, network, task="classify", labels=list(labels), steps=steps)


@pytest.mark.slow
def test_classifiers_vote_by_the_names_of_their_classes_and_disputes_get_review(tmp_path):
    sure = believer(tmp_path / "a.mqm", 6)
    mild = believer(tmp_path / "b.mqm", 1, ("Malignant", "Benign"))
    wary = believer(tmp_path / "c.mqm", -1, cutoffs=(0.9, 0.1))

    def verdict(*members, fusion=None):
        return medquorum.load(members, fusion).predict(tissue(0, True))

    assert (verdict(sure).label, verdict(sure).status) == ("malignant", "ok")
    assert verdict(sure, mild).probability == pytest.approx(1 / (1 + np.exp(-2.5)))
    assert verdict(sure, mild).doubts == ["It is disputed by 1 of 2 members."]
    assert (verdict(wary).label, round(verdict(wary).probability, 2)) == ("malignant", 0.27)
    other = believer(tmp_path / "d.mqm", -0.5)
    assert [verdict(sure, mild, other, fusion=f).label for f in ("quorum", "majority")] == [
        "malignant",
        "benign",
    ]
    with pytest.raises(MedquorumError, match="differ in task"):
        medquorum.load([sure, write_model(tmp_path / "outline.mqm")])


@pytest.mark.parametrize("classes", [2, 4])
def test_class_scores_match_scikit_learn(classes):
    random = np.random.default_rng(classes)
    truth = random.integers(classes, size=200)
    shares = (random.random((200, classes)) + 0.4 * np.eye(classes)[truth]).round(1) + 0.01
    shares /= shares.sum(axis=1, keepdims=True)
    called = shares.argmax(axis=1)
    found = class_scores(Answers(truth, called, shares), 1 if classes == 2 else None, range(200))
    average = "binary" if classes == 2 else "macro"
    expected = {
        "accuracy": metrics.accuracy_score(truth, called),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, called),
        "sensitivity": metrics.recall_score(truth, called, average=average),
        "fdr": 1 - metrics.precision_score(truth, called, average=average),
        "f1": metrics.f1_score(truth, called, average=average),
        "mcc": metrics.matthews_corrcoef(truth, called),
        "auc": metrics.roc_auc_score(
            truth, shares[:, 1] if classes == 2 else shares, multi_class="ovr"
        ),
    }
    if classes == 2:
        expected["specificity"] = metrics.recall_score(truth, called, pos_label=0)
        expected["npv"] = metrics.precision_score(truth, called, pos_label=0)
    assert {name: found[name]["mean"] for name in expected} == pytest.approx(expected)
    assert found["auc"]["low"] < expected["auc"] < found["auc"]["high"]


@pytest.mark.parametrize(
    ("body", "reader", "activation"),
    [
        ("mvit", "bilstm", "relu"),
        ("patches", "lstm", "softmax"),
        ("cnn", "", "tanh"),
        ("vgg11_bn", "bilstm", "gelu"),
    ],
)
def test_every_network_exports_within_the_rules_and_gives_its_weights_back(
    body, reader, activation
):
    kind = ACTIVATIONS[activation]
    network = Dense(*body_of(body, None, 64, kind), reader, 3, kind())
    network(torch.rand(2, 3, 64, 64))["scores"].sum().backward()
    assert all(weight.grad is not None for weight in network.parameters())
    exported = export.export(network, np.random.default_rng(0).random((2, 3, 64, 64), np.float32))
    check_graph(exported)
    weights = export.weights_in(exported)
    assert all(torch.equal(weights[name].float(), own) for name, own in network.named_parameters())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", heads.candidates(0))
def test_each_classifiers_head_answers_as_it_does(name, classes):
    random = np.random.default_rng(0)
    truth = np.arange(300) % classes
    features = (random.normal(size=(300, 8)) + 3 * np.eye(8)[truth]).astype(np.float32)
    fitted = clone(heads.candidates(0)[name][0]).fit(features[:200], truth[:200])
    answers = heads.head_of(name, fitted, features[:200], 0).scores(features[200:]).argmax(axis=1)
    alike = np.mean(answers == fitted.predict(features[200:]))
    assert alike >= (0.85 if heads.needs_distilling(name) else 1)


def test_the_search_ranks_pairs_and_skips_what_it_cannot_get(lab, tmp_path, monkeypatch):
    Encoder.named("mobilenetv3_large_100.ra_in1k").load(None, medquorum.Progress())
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    settings = {"extractors": "densenet161,mobilenetv3_large_100.ra_in1k", "trials": 1}
    model = medquorum.train(
        lab, tmp_path / "m.mqm", recipe="search", settings=settings, sensitivity=1
    )
    *ranked, skipped = model.ranking
    assert skipped["extractor"].startswith("densenet161") and "Skipped" in skipped["note"]
    assert {row["classifier"].split(",")[0] for row in ranked} == set(heads.candidates(0))
    assert (
        ranked[0]["f1"]
        == max(row["f1"] for row in ranked if "distilled" not in row["classifier"])
        > 0.9
    )
    assert model.card.held_out.scores["sensitivity"].mean == 1
    assert model.card.steps[-1].cutoffs != model.card.steps[-1].priors


def test_the_papers_extractors_exist_and_one_from_outside_the_hub_loads(tmp_path, monkeypatch):
    xception, *_ = map(Encoder.named, PAPER)
    saved = timm.create_model(xception.name).state_dict()
    (tmp_path / "hub" / "checkpoints").mkdir(parents=True)
    torch.save(saved, tmp_path / "hub" / "checkpoints" / xception.url.rpartition("/")[2])
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    weights, _ = xception.load(None, medquorum.Progress())
    assert torch.equal(timm_network(xception.name, weights, 96).conv1.weight, saved["conv1.weight"])


@pytest.mark.slow
def test_compare_runs_each_fold_once(lab, tmp_path):
    options = {"folds": 2, "steps": 60}
    first = medquorum.compare(lab, "cnn", tmp_path, **options)
    assert [(row["recipe"], row["fold"]) for row in first.rows] == [
        (recipe, fold) for recipe in ("cnn", "colour only") for fold in (1, 2)
    ]
    assert all(row["auc"] > 0.9 and row["energy_wh"] > 0 for row in first.rows[:2])
    again = medquorum.compare(lab, "cnn", tmp_path, **options)
    assert (again.resumed, again.rows) == (2, first.rows)
    assert "Wilcoxon" in (tmp_path / "comparison.html").read_text()
    with pytest.raises(MedquorumError, match="no setting 'depth'"):
        medquorum.compare(lab, "cnn", tmp_path, sweep="depth=1,2")


@pytest.mark.parametrize(
    ("classes", "sizes"),
    [(["HER2-", "HER2+"], [1, 9]), (["non-tumour", "tumour"], [1, 9]), (["a", "b"], [9, 1])],
)
def test_the_positive_class_is_told_by_name_before_rarity(classes, sizes):
    assert positive_class(classes, None, sizes) == 1


def test_numbers_as_classes(tmp_path):
    for seed in range(3):
        save(tmp_path / f"s{seed}.png", tissue(seed, True))
    (tmp_path / "t.csv").write_text("image,label\ns0,-1\ns1,1\ns2,1.0\n")
    dataset = open_dataset(tmp_path)
    first, second, third = dataset.class_numbers(dataset.cases)
    assert first != second == third


def test_friedman_and_nemenyi():
    ranking = rank({"a": [3] * 10, "b": [2] * 10, "c": [1] * 10})
    assert ranking.mean_ranks == {"a": 1, "b": 2, "c": 3}
    assert ranking.p == pytest.approx(np.exp(-10))
    # Demšar's critical difference for three methods on ten folds is 1.05.
    assert [p < 0.05 for *_, p in ranking.pairs] == [False, True, False]


def test_classes_that_cannot_be_learnt(tmp_path):
    data = biopsies(tmp_path / "data", 9)
    for reason, options in [
        ("malignant is one patient", {}),
        ("From 2 to 64 are needed", {"label_map": "malignant=benign"}),
        ("no scans with masks", {"task": "segment"}),
        ("has no class 'cyst'", {"labels": "cyst"}),
    ]:
        with pytest.raises(MedquorumError, match=reason):
            medquorum.train(data, tmp_path / "m.mqm", **options)
    save(data / "Malignant " / "patient9_a.png", tissue(99, True))
    assert medquorum.inspect(data).classes == {"benign": 6, "malignant": 4}


def test_masks_and_classes_segment_unless_told_and_a_copy_under_two_classes_is_left_out(tmp_path):
    for seed, name in enumerate(
        ["benign", "benign", "benign", "malignant", "malignant", "malignant"]
    ):
        picture, mask = case(seed % 5)
        save(tmp_path / name / f"{seed}.png", picture)
        save(tmp_path / name / f"{seed}_mask.png", mask)
    assert medquorum.inspect(tmp_path).task == "segment"
    found = medquorum.inspect(tmp_path, task="classify")
    assert (found.task, found.cases) == ("classify", 4)
    assert kinds(found) == ["copies under two classes"] * 2
