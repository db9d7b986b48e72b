"""nnU-Net v2's own 2D plan, trainer and predictor, with a shorter schedule and a smaller batch."""

import json
import os
from itertools import count
from pathlib import Path

import numpy as np
import torch

from benchmarks.unets import Trained, Training, pairs
from benchmarks.unets.pictures import shrunk

# It plans 26 for a GPU, which would leave a CPU a handful of steps a minute.
BATCH = 4
CPU = torch.device("cpu")


def training(cases: Path, steps: int) -> Training:
    own = cases.parent.with_name("nnunet")
    # It reads these on import.
    os.environ.update(
        nnUNet_raw=str(cases.parent),
        nnUNet_preprocessed=str(own / "preprocessed"),
        nnUNet_results=str(own / "results"),
    )
    from nnunetv2.run.run_training import get_trainer_from_args

    if not (own / "planned").exists():
        _plan(cases)
        (own / "planned").touch()
    # With no core to spare, it augments in the training process.
    os.environ["nnUNet_n_proc_DA"] = "0"  # noqa: SIM112
    trainer = get_trainer_from_args(cases.name, "2d", "all", device=CPU)
    trainer.configuration_manager.configuration["batch_size"] = BATCH
    # Epochs of one step, with no validation between them, so all the time goes into learning.
    trainer.num_epochs = steps
    trainer.on_train_start()
    trainer.network.train()
    epochs = count()

    def step() -> None:
        trainer.lr_scheduler.step(next(epochs))
        trainer.train_step(next(trainer.dataloader_train))

    def save(model: Path) -> None:
        (model / "fold_all").mkdir()
        trainer.save_checkpoint(str(model / "fold_all" / "checkpoint_final.pth"))
        (model / "plans.json").write_text(json.dumps(trainer.plans_manager.plans))
        (model / "dataset.json").write_text(json.dumps(trainer.dataset_json))

    return Training(trainer.network, step, save)


def _plan(cases: Path) -> None:
    from nnunetv2.experiment_planning import plan_and_preprocess_api as planner

    dataset = {
        "channel_names": {"0": "ultrasound"},
        "labels": {"background": 0, "lesion": 1},
        "numTraining": len(pairs(cases)),
        "file_ending": ".png",
    }
    (cases / "dataset.json").write_text(json.dumps(dataset))
    planner.extract_fingerprints([1], num_processes=1)
    planner.preprocess([1], planner.plan_experiments([1]), ["2d"], [1])


def trained(model: Path) -> Trained:
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

    predictor = nnUNetPredictor(device=CPU, perform_everything_on_device=False, allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(str(model), use_folds=["all"])

    def logits(pixels: np.ndarray) -> np.ndarray:
        # A picture has no spacing, so nnU-Net would not bring it to the scale that it learnt.
        picture = shrunk(pixels).astype(np.float32)[None, None]
        _, chances = predictor.predict_single_npy_array(
            picture, {"spacing": (999, 1, 1)}, save_or_return_probabilities=True
        )
        return chances[1, 0] - chances[0, 0]

    def graph(pixels: torch.Tensor) -> torch.Tensor:
        found = predictor.network((pixels - pixels.mean()) / pixels.std())
        return found[:, 1:] - found[:, :1]

    return Trained(predictor.network, logits, graph)
