"""The segmenter's part of resolving a recipe: its network, its input and its schedule.

A fragment's size is the square root of its area, in pixels of the segmenter's input.
"""

import math
from collections.abc import Sequence

import numpy as np

import cdw_keras
from cdw_keras._core.errors import UserError
from cdw_keras.data.dataset import Sample
from cdw_keras.deploy.describing import fragment_sizes, segmenter_shape, side_step
from cdw_keras.training.objectives import HEADS
from cdw_keras.training.settings import Settings, multiple, pass_steps

_USUAL_SIDE = 320
_SMALL_FRAGMENT = 14  # the tenth percentile should be at least this
_LARGE_FRAGMENT = 48  # the median should be at most this
_PIXELS_PER_BATCH = 16 * 96**2
_WINDOWS = 4  # of each photo in an epoch, at least
_BY_STRIDE = {1: "paper", 4: "mobile"}


def choose_segmenter(settings: Settings) -> None:
    """Settle the network, its head and its first weights, none of which depend on the data."""
    continues_segmenter(settings)
    loss, filters = settings["segmenter.loss"], settings["segmenter.filters"]
    usual = loss in ("auto", "boxes") and filters == "auto"
    network = settings.choose("segmenter.network", "mobile" if usual else "slim")
    mobile = network == "mobile"
    loss = settings.choose("segmenter.loss", "boxes" if mobile else "cores")
    pretrained = "general" if loss == "boxes" else "imagenet"
    weights = settings.choose("segmenter.weights", pretrained if mobile else "none")
    settings.offer("segmenter", keep_aspect=True, learning_rate=0.002 if mobile else 0.005)
    for wrong, problem in (
        (mobile and filters != "auto", "segmenter.filters is for the networks slim and paper."),
        (not mobile and weights != "none", "segmenter.weights is for the network mobile."),
        (loss == "boxes" and network in ("slim", "paper"), "segmenter.loss=boxes needs mobile."),
        (loss != "boxes" and weights == "general", "The general segmenter's loss is boxes."),
    ):
        if wrong:
            raise UserError(f"{problem} Leave one of the two settings out.")
    if network == "slim" and filters != "auto" and len(filters) > 4:
        raise UserError("segmenter.filters has five levels. Give the slim U-Net two to four.")


def continues_segmenter(settings: Settings) -> bool:
    """Take the segmenter's settings from `start_from`, unless one that is stated differs."""
    if not settings["start_from"] or settings["segmenter.network"] == "own":
        return False
    earlier = cdw_keras.load(settings["start_from"])
    if not earlier.spec.segmenter:
        return False
    network = earlier.networks["segmenter"]
    logits = network(np.zeros((1, *network.input_shape), np.uint8))
    has = {
        "network": _BY_STRIDE.get(network.input_shape[0] // logits.shape[1], "slim"),
        "loss": next(name for name, head in HEADS.items() if head.channels == network.channels),
        "weights": "none",
        "filters": "auto",
    }
    if any(settings[f"segmenter.{key}"] not in ("auto", value) for key, value in has.items()):
        return False
    settings.offer("segmenter", **has, keep_aspect=earlier.spec.segmenter.keep_aspect)
    return True


def resolve_segmenter(settings: Settings, samples: Sequence[Sample]) -> None:
    choose_segmenter(settings)
    choose, sampling = settings.choose, settings["segmenter.sampling"]
    step, cells = side_step(settings["segmenter.network"]), settings["segmenter.loss"] == "boxes"
    side = choose("segmenter.input_size", _input_size(samples, step, 2 if cells else 1))
    shape = segmenter_shape(samples, side, settings["segmenter.keep_aspect"], step)
    if sampling != "balanced":
        choose("segmenter.window", side)
    large = float(np.percentile(fragment_sizes(samples, shape)[1], 90))
    least, most = (128, 224) if cells else (64, 144)  # A box is told only by seeing all of it.
    window = choose(
        "segmenter.window", multiple(2 * large, step, least, min(most, max(64, *shape)))
    )
    batch = choose("segmenter.batch_size", multiple(_PIXELS_PER_BATCH / window**2, 1, 8, 16))
    if sampling != "balanced":
        choose("segmenter.steps", pass_steps(sampling, len(samples), batch))
    # A photo of large pieces has few windows at its scale, and no less to teach.
    windows = len(samples) * max(shape[0] * shape[1] / window**2, _WINDOWS)
    choose("segmenter.steps", multiple(windows / batch, 5, 50, 250) if cells else 225)


def _input_size(samples: Sequence[Sample], step: int, most_enlarged: float) -> int:
    shape = segmenter_shape(samples, _USUAL_SIDE, True)
    sizes, _ = fragment_sizes(samples, shape)
    zoom = _USUAL_SIDE / math.sqrt(shape[0] * shape[1])
    zoom = min(zoom, _LARGE_FRAGMENT / float(np.median(sizes)))
    zoom = max(zoom, _SMALL_FRAGMENT / float(np.percentile(sizes, 10)))
    own_side = float(np.median([max(sample.shape) for sample in samples]))
    return multiple(min(_USUAL_SIDE * zoom, most_enlarged * own_side), step, 64, 2048)
