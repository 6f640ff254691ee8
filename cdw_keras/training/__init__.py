"""Recipes, losses, callbacks and the fit. `train` is the command's Python form."""

from cdw_keras.training.job import train
from cdw_keras.training.recipe import Recipe, load_recipe

__all__ = ["Recipe", "load_recipe", "train"]
