"""The recipes that outline. Adding one takes a file, and a line here."""

from medquorum.training.recipes.quick import Quick
from medquorum.training.recipes.recipe import Recipe
from medquorum.training.recipes.unet import PaperUNet

RECIPES: dict[str, Recipe] = {recipe.name: recipe for recipe in (Quick(), PaperUNet())}
