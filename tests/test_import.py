import cv2
import numpy as np
import pytest
import torch
from helpers import case, dice, save

import medquorum
from medquorum import MedquorumError


def exported(network, path, shape, **options):
    torch.onnx.export(network.eval(), (torch.zeros(shape),), path, **{"dynamo": False} | options)
    return path


def briefly_trained(network, prepared, softmax):
    pictures, masks = zip(*(case(seed) for seed in range(48)), strict=True)
    inputs = torch.tensor(np.array([prepared(shrunk(each)) for each in pictures]))
    targets = torch.tensor(np.array([shrunk(255 * (each > 0)) > 0.5 for each in masks])).float()
    optimiser = torch.optim.Adam(network.parameters(), 5e-3)
    for step in range(70):
        batch = np.s_[step % 6 :: 6]
        logits = network(inputs[batch])
        found = (logits[:, 1] - logits[:, 0] if softmax else logits[:, 0]).sigmoid()
        optimiser.zero_grad()
        (-(found * targets[batch]).sum() / (found + targets[batch]).sum()).backward()
        optimiser.step()
    return network.eval()


def shrunk(picture):
    return cv2.resize(
        picture.astype(np.uint8), (64, 64), interpolation=cv2.INTER_AREA
    ) / np.float32(255)


@pytest.mark.filterwarnings("ignore")
def test_monai_and_smp_networks_vote_beside_ours(trained, outside, tmp_path):
    from monai.networks.nets import UNet
    from segmentation_models_pytorch import FPN

    torch.manual_seed(0)
    mean, std = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    pyramid = FPN(
        "tu-mobilenetv3_small_050",
        encoder_weights=None,
        decoder_pyramid_channels=32,
        decoder_segmentation_channels=32,
    )
    peers = {
        "monai": (UNet(2, 1, 2, (8, 16, 32), (2, 2)), lambda p: ((p - p.mean()) / p.std())[None]),
        "smp": (pyramid, lambda p: (p - mean) / std),
    }
    stated = {
        "monai": {"scaling": "z-score"},
        "smp": {"mean": "0.485,0.456,0.406", "std": "0.229,0.224,0.225"},
    }
    members, picture = [trained], cv2.resize(case(99)[0], (64, 64), interpolation=cv2.INTER_AREA)
    for name, (network, prepared) in peers.items():
        network = briefly_trained(network, prepared, softmax=name == "monai")
        given = torch.tensor(prepared(shrunk(picture)))[None]
        file = exported(network, tmp_path / f"{name}.onnx", given.shape)
        members.append(
            medquorum.import_model(file, tmp_path / f"{name}.mqm", sample=outside, **stated[name])
        )
        logits = network(given)[0].detach()
        theirs = logits.softmax(0)[1] if name == "monai" else logits.sigmoid()[0]
        ours = medquorum.load(members[-1]).predict(picture, force=True).opinions[0].outline[0]
        assert ours == pytest.approx(theirs.numpy(), abs=2e-3)
        assert b"site-packages" not in members[-1].path.read_bytes()

    picture, truth = case(100)
    result = medquorum.load(members).predict(picture)
    assert len(result.opinions) == 3 and dice(result.mask.labels > 0, truth > 0) > 0.7


class Dark(torch.nn.Module):
    def __init__(self, whole=False):
        super().__init__()
        self.whole = whole

    def forward(self, pictures):
        logits = 40 - pictures
        return logits.mean((2, 3)) if self.whole else logits


@pytest.mark.filterwarnings("ignore")
def test_a_wrong_preparation_is_caught_on_the_sample(outside, tmp_path):
    file, output = (
        exported(Dark(), tmp_path / "n.onnx", (1, 1, 48, 80), opset_version=11),
        tmp_path / "n.mqm",
    )
    with pytest.raises(MedquorumError, match="nearly all of every picture"):
        medquorum.import_model(file, output, sample=outside)
    with pytest.raises(MedquorumError, match="cannot be read as ONNX"):
        medquorum.import_model(outside / "images/scan000.png", output, sample=outside)
    with pytest.raises(MedquorumError, match="--labels"):
        medquorum.import_model(file, output, sample=outside, labels="liver,tumour")
    assert not output.exists()
    assert (
        medquorum.import_model(
            file, output, sample=outside / "images", scaling="0-255"
        ).card.held_out
        is None
    )
    assert medquorum.evaluate(outside, output).overlap == "unknown"


@pytest.mark.filterwarnings("ignore")
def test_a_classifier_with_one_output_is_about_the_second_class(tmp_path):
    random = np.random.default_rng(0)
    for number in range(8):
        name, shade = ("cyst", 0) if number % 2 else ("solid", 60)
        save(
            tmp_path / f"data/{name}/{number}.png",
            random.integers(shade, shade + 40, (32, 32), np.uint8),
        )
    file = exported(Dark(whole=True), tmp_path / "n.onnx", (1, 1, 32, 32))
    options = {"sample": tmp_path / "data", "scaling": "0-255"}
    with pytest.raises(MedquorumError, match="AUC of only 0"):
        medquorum.import_model(file, tmp_path / "n.mqm", labels="cyst,solid", **options)
    made = medquorum.import_model(file, tmp_path / "n.mqm", labels="solid,cyst", **options)
    assert made.card.held_out.scores["accuracy"].mean == 1
