"""From a dataset, a recipe's name and its settings to the function that trains."""

from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from functools import partial

from medquorum.base.errors import MedquorumError
from medquorum.base.text import listed
from medquorum.datasets.dataset import Dataset
from medquorum.datasets.lungs import holds_lungs
from medquorum.training.classifiers import CLASSIFIERS
from medquorum.training.classifiers.probe import Probe
from medquorum.training.job import Job, Trained
from medquorum.training.lungs import LUNG_RECIPES
from medquorum.training.privacy.budget import PrivacyBudget
from medquorum.training.pupil import train_pupil
from medquorum.training.recipes import RECIPES
from medquorum.training.recipes.recipe import Recipe
from medquorum.training.teaching import Taught, lead_judge
from medquorum.training.trainer import framing_for, train_outlines

_OUTLINING = {*RECIPES, *LUNG_RECIPES}


def task_of(recipe: str | None) -> str | None:
    """The task that a recipe's name implies, if only one has it."""
    if recipe in (None, "default", "quick"):
        return None
    if recipe not in _OUTLINING and recipe not in CLASSIFIERS:
        names = listed({**RECIPES, **LUNG_RECIPES, **CLASSIFIERS}, 20)
        raise MedquorumError(f"There is no recipe {recipe!r}. Choose from: {names}.")
    return "segment" if recipe in _OUTLINING else "classify"


def recipe_for(dataset: Dataset, name: str | None) -> str:
    if name in LUNG_RECIPES and dataset.labels and not holds_lungs(dataset, least_ml=0):
        raise MedquorumError(
            f"The recipe {name} needs CT volumes with both lungs drawn on every slice, which "
            f"{dataset.root} seems to lack. Choose them with --labels, or use --recipe quick."
        )
    if name and name != "default":
        return name
    return "lungs" if dataset.labels and holds_lungs(dataset) else "quick"


def find_method(
    task: str, name: str, settings: Mapping[str, str], budget: PrivacyBudget | None = None
) -> Callable[[Job], Trained]:
    if task_of(name) not in (None, task):
        raise MedquorumError(f"The recipe {name} is not for the task {task}. Leave out --recipe.")
    recipe = CLASSIFIERS[name] if task == "classify" else LUNG_RECIPES.get(name)
    known = {f.name: f.type for f in fields(recipe) if f.metadata.get("setting")} if recipe else {}
    values = {}
    for key, text in settings.items():
        if key not in known:
            raise MedquorumError(
                f"The recipe {name} has no setting {key!r}. It has: {listed(known) or 'none'}."
            )
        try:
            values[key] = known[key](text)  # type: ignore[operator]
        except ValueError as error:
            raise MedquorumError(f"--set {key} takes a number, not {text!r}.") from error
    if budget:
        if name != "quick":
            raise MedquorumError(f"--epsilon works with the recipe quick, and not with {name}.")
        from medquorum.training.privacy.recipes import private_classes, private_outlines

        if task == "classify":
            return partial(private_classes, Probe(**values), budget)
        return partial(private_outlines, budget)
    if recipe is None:
        return partial(_outlines, RECIPES[name])
    return replace(recipe, **values).fit


def _outlines(recipe: Recipe, job: Job) -> Trained:
    framing, dataset = framing_for(recipe, job), job.dataset
    whole = recipe.name == "quick" and not framing.tiled
    if whole and isinstance(dataset, Taught) and lead_judge(dataset.panel):
        return train_pupil(job, dataset, framing)
    return train_outlines(recipe, job, framing)
