"""The recipes that outline. Adding one takes a file, and a line here."""

from functools import partial

from medquorum.training.networks.classics import Fcn, ParseNet
from medquorum.training.networks.unet import UNet
from medquorum.training.recipes.paper import PaperRecipe
from medquorum.training.recipes.quick import Quick
from medquorum.training.recipes.recipe import Recipe
from medquorum.training.recipes.thorough import Thorough

RECIPES: dict[str, Recipe] = {
    recipe.name: recipe
    for recipe in (
        Quick(),
        Thorough(),
        PaperRecipe("unet", UNet),
        PaperRecipe("attention-unet", partial(UNet, attention=True)),
        PaperRecipe("parsenet", ParseNet),
        PaperRecipe("fcn", Fcn),
    )
}
