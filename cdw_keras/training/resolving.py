"""Resolving a recipe: the one place where each "auto" gets its value.

What a recipe or `--set` states always stands. An "auto" follows the user's own network, or else the
model that is fine-tuned, or else the teacher, or else the training data.
"""

import contextlib
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from cdw_keras._core.errors import UserError
from cdw_keras._core.names import fold
from cdw_keras.artifacts.manifest import find_export, read_spec
from cdw_keras.data.dataset import Dataset
from cdw_keras.models import BACKBONES
from cdw_keras.runtime.spec import Spec
from cdw_keras.training.recipe import Recipe
from cdw_keras.training.settings import Settings, multiple, pass_steps
from cdw_keras.training.sizing import choose_segmenter, resolve_segmenter
from cdw_keras.training.teaching import TEACHER_SHARE

_OBJECT = 128  # px of the photo, from which a piece shows its make and not just a texture
_POOLED = "features"  # the layer that ends each network's pretrained part
_STRONG = "convnext-pooled"  # the default for whole photos
_STRONGEST = "siglip"
_ECHOES = 8  # times that a student sees each labelled view: once in each turn and mirroring
_KEPT_VIEWS = 2000  # of all pieces together


def require_known_network(recipe: Recipe) -> None:
    if recipe.classifier.network not in ("auto", "own", *BACKBONES):
        raise UserError(
            f"classifier.network cannot be {recipe.classifier.network!r}. Give auto, or one of: "
            f"{', '.join(BACKBONES)}."
        )


def resolve(recipe: Recipe, dataset: Dataset, own: Mapping[str, Any] | None = None) -> Recipe:
    """Replace each "auto" that the run needs. `own` holds the user's networks by stage."""
    settings, stage = _with_own(recipe, own or {}), recipe.classifier
    if recipe.start_from:
        _inherit(settings, read_spec(find_export(recipe.start_from)))
    if stage.teacher:  # the crops that it knows
        known = read_spec(find_export(stage.teacher)).classifier
        settings.offer(
            "classifier", hide=known.hide, keep_aspect=known.keep_aspect, margin=known.margin
        )
    if dataset.outlined:
        resolve_segmenter(settings, dataset.split("train"))
    _choose_network(settings, recipe, dataset)
    _size_classifier(settings, recipe, dataset)
    return recipe.replace(settings)


def starts_from_general(recipe: Recipe, own: Mapping[str, Any]) -> bool:
    """Known before the data is split, so that what that segmenter has seen never tests the run."""
    choose_segmenter(settings := _with_own(recipe, own))
    return settings["segmenter.weights"] == "general"


def _with_own(recipe: Recipe, own: Mapping[str, Any]) -> Settings:
    settings = Settings(recipe.settings())
    for name, network in own.items():
        settings[f"{name}.network"] = "own"
        if name == "classifier":
            side = getattr(network, "input_shape", (None, None))[1]
            settings.offer(name, weights="none", size=side or "auto")
    return settings


def _inherit(settings: Settings, earlier: Spec) -> None:
    network, crop = earlier.provenance.get("classifier", "own"), earlier.classifier
    # Another network, or weights of its own, start the stage anew.
    fresh = settings["classifier.weights"] not in ("auto", "none")
    if settings.choose("classifier.network", network) == network and not fresh:
        limit, taught = settings["classifier.size_limit"], settings["classifier.teacher"]
        settings.offer(
            "classifier",
            size=crop.size if limit == "auto" else min(crop.size, limit),
            margin=crop.margin,
            hide=crop.hide,
            keep_aspect=crop.keep_aspect,
            weights="none",
            learning_rate=0.0003,
            frozen="" if taught else earlier.provenance.get("frozen", ""),
        )


def _suits(weights: str, network: str) -> bool:
    with contextlib.suppress(OSError, SafetensorError):  # The builder names what is wrong with it.
        return BACKBONES[network].tensor in safe_open(Path(weights).expanduser(), "np").keys()  # noqa: SIM118
    return weights in ("auto", "imagenet")


def _choose_network(settings: Settings, recipe: Recipe, dataset: Dataset) -> None:
    """Whole photos get a strong, frozen network, unless a setting implies one that trains whole."""
    stage, choose, outlined = recipe.classifier, settings.choose, dataset.outlined
    if stage.strongest:
        # SigLIP names new kinds of item best, but is not measured on fragments.
        roomy = outlined or not _suits(stage.weights, _STRONGEST)
        if choose("classifier.network", _STRONG if roomy else _STRONGEST) != _STRONGEST:
            settings.offer("classifier", size_limit=288, views=4)
    free = settings["classifier.network"] == "auto" and stage.frozen in ("auto", _POOLED)
    if free and not (outlined or stage.teacher) and _suits(stage.weights, _STRONG):
        settings.offer("classifier", network=_STRONG, frozen=_POOLED)
    if choose("classifier.frozen", "") and stage.teacher:
        raise UserError("A teacher needs every layer to train. Give `--set classifier.frozen=`.")
    small = "mobilenet-pooled" if outlined or stage.teacher else "mobilenet"
    if outlined and np.median(_extents(dataset)) < _OBJECT:
        small = "mobilenet-short"
    backbone = BACKBONES.get(network := choose("classifier.network", small))
    pretrained = backbone is not None and backbone.pretrained
    weights = choose("classifier.weights", "imagenet" if pretrained else "none")
    if weights != "none" and not pretrained:
        raise UserError(
            f"The network {network} has no pretrained weights here. Give "
            "`--set classifier.weights=none`."
        )
    rate = backbone.learning_rate if backbone and weights != "none" else 0.003
    choose("classifier.learning_rate", 0.0005 if settings["classifier.frozen"] == _POOLED else rate)


def _extents(dataset: Dataset) -> list[int]:
    """Of the pieces that teach the classifier."""
    return [
        o.extent for sample in dataset.split("train") for o in sample.outlines if not o.disputed
    ]


def labels_of(recipe: Recipe, dataset: Dataset) -> list[str]:
    left_out = set(map(fold, recipe.split.leave_out))
    return sorted(name for name in dataset.taught("train") if fold(name) not in left_out)


def _size_classifier(settings: Settings, recipe: Recipe, dataset: Dataset) -> None:
    stage, choose = recipe.classifier, settings.choose
    extents = _extents(dataset)
    one_pass, extent = (
        pass_steps(stage.sampling, len(extents), stage.batch_size),
        float(np.median(extents)),
    )
    if len(labels_of(recipe, dataset)) == 1:
        choose("classifier.steps", 1)  # With one material there is nothing to learn.
    if stage.sampling != "balanced":
        choose("classifier.steps", one_pass)
    backbone = BACKBONES.get(settings["classifier.network"])
    strong = backbone is not None and backbone.detailed
    if dataset.outlined:
        choose("classifier.margin", 1.15)
        choose("classifier.steps", int(np.clip(4 * one_pass, 40, max(150, one_pass))))
        wanted, limit = (2 if strong else 1.5) * extent, 128
    else:
        if strong and settings["classifier.margin"] == "auto":
            settings.offer("classifier", margin=1.0, keep_aspect=False)
        choose("classifier.margin", 0.9)
        quick = settings["classifier.frozen"] == _POOLED
        choose("classifier.steps", max(2 * one_pass, 50) if quick else max(one_pass, 15))
        wanted, limit = extent, 224 if strong else 192
    settings.offer("classifier", hide="neighbours", keep_aspect=True)
    stated = settings["classifier.size_limit"]
    limit = limit if stated == "auto" else stated
    choose("classifier.size", min(limit, multiple(wanted, 32, 64, limit)))
    if settings["classifier.frozen"]:
        choose("classifier.views", int(np.clip(_KEPT_VIEWS // len(extents), 1, 16)))
    if stage.teacher:
        taught = TEACHER_SHARE * stage.epochs * settings["classifier.steps"] * stage.batch_size
        choose("classifier.views", max(1, math.ceil(taught / len(extents) / _ECHOES)))
