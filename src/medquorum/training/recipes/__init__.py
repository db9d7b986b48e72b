"""Recipes by name. Adding one takes a file, and a line here."""

from medquorum.base.errors import MedquorumError
from medquorum.base.text import listed
from medquorum.training.recipes.quick import Quick
from medquorum.training.recipes.recipe import Recipe
from medquorum.training.recipes.unet import PaperUNet

RECIPES: dict[str, Recipe] = {recipe.name: recipe for recipe in (Quick(), PaperUNet())}


def find_recipe(name: str | None) -> Recipe:
    if name in (None, "default"):
        return RECIPES[Quick.name]
    if name not in RECIPES:
        raise MedquorumError(f"There is no recipe {name!r}. Choose from: {listed(RECIPES)}.")
    return RECIPES[name]
