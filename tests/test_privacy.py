import shutil

import cv2
import numpy as np
import pytest
import torch
from helpers import save
from opacus.accountants import RDPAccountant
from sklearn.metrics import roc_auc_score

import medquorum
from medquorum import MedquorumError
from medquorum.base.progress import SILENT
from medquorum.datasets.dataset import open_dataset
from medquorum.datasets.phantoms import Scanner, write_site
from medquorum.metrics.membership import leakage
from medquorum.models.model import open_weights
from medquorum.training.job import Job
from medquorum.training.networks.pyramid import Pyramid
from medquorum.training.privacy import descent, recipes
from medquorum.training.privacy.budget import PrivacyBudget


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    """Classes that have nothing to do with the pictures, so that they can only be memorised."""
    folder, random = tmp_path_factory.mktemp("noise"), np.random.default_rng(0)
    for number in range(70):
        picture = cv2.resize(random.integers(256, size=(12, 12, 3), dtype=np.uint8), (48, 48))
        save(folder / "ab"[number % 2] / f"{number}.png", picture)
    return folder


def test_the_audit_catches_a_model_overfitted_on_purpose(noise, tmp_path):
    model = medquorum.train(noise, tmp_path / "m.mqm")
    audit = medquorum.audit(noise, model)
    assert audit.auc.low > 0.7 and audit.hit_rate.mean > 0.2
    assert model.card.audit.auc.low > 0.6

    private = medquorum.train(noise, tmp_path / "p.mqm", epsilon=1, steps=4, settings={"size": 84})
    assert medquorum.audit(noise, private).auc.mean < 0.8


def test_a_model_that_never_saw_the_cases_cannot_be_audited_on_them(site):
    with pytest.raises(MedquorumError, match="Audit it where it was trained"):
        medquorum.audit(site, "breast-ultrasound")


def test_leakage_is_scikit_learns_auc_and_is_not_fooled_by_easy_kinds():
    random, inside = np.random.default_rng(0), np.arange(600) < 300
    values = random.normal(size=600) + inside
    auc, hits = leakage(values, inside, [""] * 600, range(600))
    assert auc["mean"] == pytest.approx(roc_auc_score(inside, values))
    assert hits["mean"] == pytest.approx(np.mean(values[inside] > np.sort(values[~inside])[-4]))
    easy = random.random(600) < 0.3 + 0.4 * inside
    auc, _ = leakage(random.normal(size=600) + 9 * easy, inside, easy.astype(str), range(600))
    assert auc["low"] < 0.5 < auc["high"]


def test_a_private_card_is_the_same_whatever_the_cases(tmp_path):
    cards, graphs = [], []
    small = write_site(tmp_path / "small", 12, Scanner((64, 64), normal_share=0), seed=1)
    other = write_site(tmp_path / "other", 18, Scanner((90, 70), 1.4, 1.3, normal_share=0), seed=2)
    for number, folder in enumerate((small, other)):
        model = medquorum.train(folder, tmp_path / f"{number}.mqm", epsilon=8, steps=2)
        cards.append(model.card)
        graphs.append(open_weights(model.path).graph)
        assert model.held_out.scores["dice"].n
    assert cards[0] == cards[1] and graphs[0] != graphs[1]
    assert (cards[0].privacy.epsilon, cards[0].privacy.unit) == (8, "patient")
    with pytest.raises(MedquorumError, match="already learnt"):
        medquorum.train(other, tmp_path / "again.mqm", epsilon=8, start_from=model)
    with pytest.raises(MedquorumError, match="--minutes"):
        medquorum.train(other, tmp_path / "timed.mqm", epsilon=8, minutes=1)


def test_a_patient_has_one_clipped_pull_and_the_noise_is_the_cards(noise, tmp_path, monkeypatch):
    folder = shutil.copytree(noise, tmp_path / "data")
    rows = [f"{number}.png,p{number % 7}" for number in range(70)]
    (folder / "cases.csv").write_text("\n".join(["image,patient", *rows]))
    cases = open_dataset(folder).cases
    job = Job(None, None, None, SILENT, None, None, 0, 0, None, steps=40)
    run = descent.Descent(job, cases, PrivacyBudget(8, 1e-5))
    accountant = RDPAccountant()
    accountant.history = [(run.privacy.noise, run.privacy.sampling, 40)]
    # Another accountant than the one that set the noise, and a looser one.
    assert run.privacy.unit == "patient" and 7.1 < accountant.get_epsilon(1e-5) < 8.6

    layer, batches, gradients = torch.nn.Linear(2000, 1, bias=False), [], []
    monkeypatch.setattr(torch.optim.Adam, "step", lambda _: gradients.append(layer.weight.grad[0]))

    def loss(places):
        batches.append([cases[place].entry.facts.patient for place in places])
        return 1e6 * layer(torch.eye(2000)[[0] * len(places)]).sum()

    for _ in range(2):
        torch.manual_seed(0)
        np.random.seed(0)
        run.run(layer, list, loss, 0.1)
    found = torch.stack(gradients) / descent._CLIP
    assert all(len(set(batch)) == len(batch) for batch in batches)
    assert found[:, 1:].std() == pytest.approx(run.privacy.noise, rel=0.02)
    pulls = sum(map(len, batches))
    assert found[:, 0].sum() == pytest.approx(pulls, abs=6 * run.privacy.noise * 80**0.5)
    assert not torch.equal(found[0, 1:], found[40, 1:])


@torch.no_grad()
def test_folding_batch_norm_and_back_keeps_the_answers():
    torch.manual_seed(0)
    network, pictures = Pyramid(1, 1, None), torch.rand(2, 1, 64, 64)
    network(pictures)
    names, before = set(network.state_dict()), network.eval()(pictures)["outline"]
    with recipes._folded(network):
        assert torch.allclose(network(pictures)["outline"], before, atol=1e-4)
        network.merge[0][0][0].bias += 0.3
        changed = network(pictures)["outline"]
    assert set(network.state_dict()) == names
    assert torch.allclose(network(pictures)["outline"], changed, atol=1e-4)
