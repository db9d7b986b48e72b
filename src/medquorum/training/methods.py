"""From a task, a recipe's name and its settings to the function that trains."""

from collections.abc import Callable, Mapping
from dataclasses import fields, replace

from medquorum.base.errors import MedquorumError
from medquorum.base.text import listed
from medquorum.training.classifiers import CLASSIFIERS
from medquorum.training.job import Job, Trained
from medquorum.training.recipes import RECIPES
from medquorum.training.trainer import train_outlines

DEFAULT = "quick"


def task_of(recipe: str | None) -> str | None:
    """The task that a recipe's name implies, if only one has it."""
    if recipe in (None, "default", DEFAULT):
        return None
    if recipe not in RECIPES and recipe not in CLASSIFIERS:
        raise MedquorumError(
            f"There is no recipe {recipe!r}. Choose from: {listed(RECIPES | CLASSIFIERS, 20)}."
        )
    return "segment" if recipe in RECIPES else "classify"


def find_method(
    task: str, name: str | None, settings: Mapping[str, str]
) -> Callable[[Job], Trained]:
    name = name if name and task_of(name) else DEFAULT
    if task_of(name) not in (None, task):
        raise MedquorumError(f"The recipe {name} is not for the task {task}. Leave out --recipe.")
    recipe = CLASSIFIERS[name] if task == "classify" else None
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
    if recipe is None:
        return lambda job: train_outlines(RECIPES[name], job)
    return replace(recipe, **values).fit
