"""The baseline for lungs: a threshold, of which only the level is learnt."""

from dataclasses import dataclass

import numpy as np

from medquorum.base.errors import MedquorumError
from medquorum.models.steps import Lungs, Threshold
from medquorum.training.job import Job, Trained
from medquorum.training.lungs.stacks import SLICES, Stacks, level_of

_LEVELS_HU = (-600, -500, -400, -300, -200)
# Finer planes than these, in mm, would only fill memory.
_FINEST = (1.25, 0.97, 0.97)


@dataclass(frozen=True)
class PlainThreshold:
    def fit(self, job: Job) -> Trained:
        if job.parent or job.encoder:
            raise MedquorumError("A threshold takes no --from and no --encoder. Leave it out.")
        spacings = [case.survey.spacing or [] for case in job.split.train]
        thickness, spacing, _ = np.maximum(np.min(spacings, axis=0), _FINEST).tolist()
        slices = SLICES.model_copy(update={"spacing": spacing, "thickness": thickness})
        stacks = Stacks(job, slices=slices)
        examples = [
            (chest.scan.pixels[has][::4], chest.lungs()[has][::4])
            for chest, has in zip(stacks.chests, stacks.has_lung, strict=True)
        ]

        def errors(step: Threshold) -> int:
            return sum(int(np.sum(step.enclosed(planes) != lungs)) for planes, lungs in examples)

        best = min((Threshold(level=round(level_of(each))) for each in _LEVELS_HU), key=errors)
        run = job.run(recipe="threshold", steps=0, batch=len(stacks.cases), head="one level")
        return Trained({}, [slices, best, Lungs(sure=0)], None, run, [])
