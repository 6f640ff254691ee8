"""Choosing input sizes and schedules from the training data."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cdw_keras.data.dataset import Dataset, Sample
from cdw_keras.errors import UserError
from cdw_keras.names import fold
from cdw_keras.runtime.geometry import input_scale
from cdw_keras.runtime.spec import ClassifierSpec, SegmenterSpec, Spec
from cdw_keras.training.recipe import BASELINES, Recipe, SegmenterRecipe, StageRecipe

# A fragment's size is the square root of its area, in pixels of the segmenter's input.
_USUAL_SIDE = 320
_SMALL_FRAGMENT = 14  # the tenth percentile should be at least this
_LARGE_FRAGMENT = 64  # the median should be at most this
_PIXELS_PER_BATCH = 16 * 96**2


def _multiple(value: float, step: int, low: int, high: int) -> int:
    return int(np.clip(round(value / step) * step, low, high))


def _input_shape(samples: Sequence[Sample], longer_side: int) -> tuple[int, int]:
    """An input with the photos' usual proportions."""
    ratio = float(np.exp(np.median([np.log(s.shape[0] / s.shape[1]) for s in samples])))
    shorter = int(
        np.clip(math.ceil(longer_side * min(ratio, 1 / ratio) / 16 - 1e-6) * 16, 32, None)
    )
    return (longer_side, shorter) if ratio > 1 else (shorter, longer_side)


def _fragments(samples: Sequence[Sample], shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Every fragment's size and extent at an input of `shape`."""
    rows = [
        np.multiply((outline.area**0.5, outline.extent), input_scale(sample.shape, shape))
        for sample in samples
        for outline in sample.outlines
    ]
    sizes, extents = np.array(rows).T
    return sizes, extents


def _input_size(samples: Sequence[Sample]) -> int:
    shape = _input_shape(samples, _USUAL_SIDE)
    sizes, _ = _fragments(samples, shape)
    zoom = _USUAL_SIDE / math.sqrt(shape[0] * shape[1])
    zoom = min(zoom, _LARGE_FRAGMENT / float(np.median(sizes)))
    zoom = max(zoom, _SMALL_FRAGMENT / float(np.percentile(sizes, 10)))
    own_side = float(np.median([max(sample.shape) for sample in samples]))
    return _multiple(min(_USUAL_SIDE * zoom, own_side), 16, 64, 2048)


def _segmenter_shape(
    samples: Sequence[Sample], stage: SegmenterRecipe, side: int
) -> tuple[int, int]:
    return _input_shape(samples, side) if stage.keep_aspect else (side, side)


def _pass(stage: StageRecipe, examples: int, batch_size: int) -> int:
    """The steps that show each example once."""
    return math.ceil(examples * (2 if stage.sampling == "one-copy" else 1) / batch_size)


def resolve(recipe: Recipe, dataset: Dataset) -> Recipe:
    """Replace each "auto" that the run needs by a value that suits the training split."""
    samples = dataset.split("train")
    settings = recipe.settings()

    def choose(key: str, value: Any) -> Any:
        if settings[key] == "auto":
            settings[key] = value
        return settings[key]

    extents = [outline.extent for sample in samples for outline in sample.outlines]
    left_out = {
        name for name in dataset.counts() if fold(name) in map(fold, recipe.split.leave_out)
    }
    one_pass = _pass(recipe.classifier, len(extents), recipe.classifier.batch_size)
    if len(dataset.taught("train") - left_out) == 1:
        choose("classifier.steps", 1)  # With one material there is nothing to learn.
    if recipe.classifier.sampling != "balanced":
        choose("classifier.steps", one_pass)
    if dataset.outlined:
        stage = recipe.segmenter
        if stage.network == "slim" and stage.filters != "auto" and len(stage.filters) > 4:
            raise UserError("segmenter.filters has five levels. Give the slim U-Net two to four.")
        side = choose("segmenter.input_size", _input_size(samples))
        shape = _segmenter_shape(samples, stage, side)
        if stage.sampling != "balanced":
            choose("segmenter.window", side)
        large = float(np.percentile(_fragments(samples, shape)[1], 90))
        window = choose("segmenter.window", _multiple(2 * large, 16, 64, min(144, max(64, *shape))))
        batch = choose("segmenter.batch_size", _multiple(_PIXELS_PER_BATCH / window**2, 1, 8, 16))
        steps = 225 if stage.sampling == "balanced" else _pass(stage, len(samples), batch)
        choose("segmenter.steps", steps)
        choose("classifier.network", "mobilenet-short")
        choose("classifier.margin", 1.15)
        choose("classifier.size", _multiple(1.5 * float(np.median(extents)), 32, 64, 128))
        choose("classifier.steps", int(np.clip(4 * one_pass, 40, max(150, one_pass))))
    else:
        choose("classifier.network", "mobilenet")
        choose("classifier.margin", 0.9)
        choose("classifier.size", _multiple(float(np.median(extents)), 32, 64, 192))
        choose("classifier.steps", max(one_pass, 15))
    from_scratch = settings["classifier.network"] in BASELINES
    weights = choose("classifier.weights", "none" if from_scratch else "imagenet")
    if from_scratch and weights != "none":
        raise UserError(
            f"{settings['classifier.network']} has no pretrained weights here. Give "
            "`--set classifier.weights=none`."
        )
    choose("classifier.learning_rate", 0.003 if weights == "none" else 0.0003)
    return recipe.replace(settings)


def describe(recipe: Recipe, dataset: Dataset) -> Spec:
    """What the runtime must know about a model trained with a resolved recipe."""
    samples, stage = dataset.split("train"), recipe.classifier
    classifier = ClassifierSpec(
        int(stage.size), float(stage.margin), stage.hide, stage.min_confidence, stage.keep_aspect
    )
    segmenter = None
    if dataset.outlined:
        shape = _segmenter_shape(samples, recipe.segmenter, int(recipe.segmenter.input_size))
        sizes, _ = _fragments(samples, shape)
        threshold = recipe.segmenter.min_objectness
        scale = float(np.median([input_scale(sample.shape, shape) for sample in samples]))
        tiny, small, typical, large = np.percentile(sizes, (2, 10, 50, 98)).tolist()
        segmenter = SegmenterSpec(
            *shape,
            min_size=round(min(tiny / 2, typical / 3), 1),
            typical_size=round(typical, 1),
            small_size=round(0.8 * small, 2),
            large_size=round(large, 1),
            training_scale=round(scale, 4),
            min_objectness=None if threshold == "auto" else threshold,
            keep_aspect=recipe.segmenter.keep_aspect,
        )
    return Spec(sorted(dataset.taught("train")), classifier, segmenter, licence=recipe.licence)
