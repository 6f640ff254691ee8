"""Where a stage's network comes from: a built-in one, an earlier model, or the user's own."""

import functools
import logging
from collections.abc import Callable, Mapping

import keras
import numpy as np

from cdw_keras import models
from cdw_keras._core.errors import UserError
from cdw_keras._core.files import atomic
from cdw_keras._core.names import fold
from cdw_keras.artifacts.loading import weights_file
from cdw_keras.artifacts.manifest import GENERAL, find_export, read_spec
from cdw_keras.models.blocks import classification_head
from cdw_keras.models.mobile_unet import keep_statistics
from cdw_keras.models.weights import load_network
from cdw_keras.runtime.spec import Spec
from cdw_keras.training.frozen import split_after
from cdw_keras.training.objectives import HEADS
from cdw_keras.training.plan import Plan
from cdw_keras.training.recipe import SegmenterRecipe
from cdw_keras.training.resolving import require_known_network
from cdw_keras.training.settings import Settings
from cdw_keras.training.sizing import continues_segmenter
from cdw_keras.training.speedups import in_float32
from cdw_keras.training.teaching import copy_teacher

log = logging.getLogger(__name__)
# A model, or a function from an input shape and a number of outputs to one.
OwnNetworks = Mapping[str, keras.Model | Callable[[tuple, int], keras.Model]]


def prepare_networks(plan: Plan, own: OwnNetworks) -> None:
    """Store what a new run learns from, and build its networks once: what fails, fails now."""
    if plan.recipe.classifier.teacher:
        copy_teacher(plan.recipe.classifier.teacher, plan.run)
    if plan.recipe.start_from:
        copy_start(plan, own)
    if plan.spec.segmenter and plan.recipe.segmenter.weights == "general":
        # A copy, so that a run that resumes after an upgrade is still the same run.
        _store_start(load_network(GENERAL / "segmenter.keras"), "segmenter", plan)
    for stage in {"classifier", *own} & plan.spec.input_shapes.keys():
        network = initial_network(stage, plan, own)
        if stage == "classifier" and plan.recipe.classifier.frozen:
            split_after(network, plan.recipe.classifier.frozen)


def initial_network(name: str, plan: Plan, own: OwnNetworks) -> keras.Model:
    """The untrained network of the stage `name`."""
    recipe, run = plan.recipe, plan.run
    keras.utils.set_random_seed(recipe.seed)
    shape: tuple
    if name == "segmenter":
        shape, outputs = (None, None, 3), HEADS[recipe.segmenter.loss].channels
    else:
        shape, outputs = plan.spec.input_shapes[name], len(run.labels)
    if name in own:
        given = own[name]
        model = given if isinstance(given, keras.Model) else given(shape, outputs)
        return _checked(in_float32(model), name, shape, outputs)
    if run.start_file(name).exists():
        return load_network(run.start_file(name))
    if getattr(recipe, name).network == "own":
        raise UserError(f"This {name} is a network of your own. Pass it to `train` as `networks`.")
    if name == "segmenter":
        return _built_segmenter(recipe.segmenter, shape, outputs)
    require_known_network(recipe)
    stage = recipe.classifier
    backbone = models.BACKBONES[stage.network]
    options = {} if stage.weights == "none" else {"weights": stage.weights}
    model = backbone.build(shape, outputs, **options)
    if backbone.before_tuning and not stage.frozen:
        backbone.before_tuning(model)
    return model


def _built_segmenter(stage: SegmenterRecipe, shape: tuple, outputs: int) -> keras.Model:
    if stage.network == "mobile":
        weights = None if stage.weights == "none" else stage.weights
        return models.build_mobile_unet(shape, outputs, weights)
    filters = None if stage.filters == "auto" else stage.filters
    return models.build_unet(shape, outputs, filters, slim=stage.network == "slim")


def _checked(model: keras.Model, name: str, shape: tuple, outputs: int) -> keras.Model:
    """The model as a functional one, if it takes pixels of `shape` and returns logits."""
    try:
        x = pixels = keras.Input(shape, name="pixels")
        if isinstance(model, keras.Sequential):
            model = keras.Model(pixels, functools.reduce(lambda x, f: f(x), model.layers, x))
        elif not isinstance(model, keras.Function):
            model = keras.Model(pixels, model(x))
        sides = [(32, 32), (64, 96)] if name == "segmenter" else [shape[:2]]
        for size in sides:
            probe = np.random.default_rng(0).uniform(0, 255, (2, *size, 3)).astype(np.float32)
            logits = np.asarray(model(probe))
    except (ValueError, TypeError) as error:
        raise UserError(f"Your {name} must take pixels of shape {shape} ({error}).") from error
    if logits.shape[-1] != outputs or logits.ndim != (4 if name == "segmenter" else 2):
        raise UserError(
            f"Your {name} returns {logits.shape[1:]}, and must end in {outputs} logits."
        )
    last = model.layers[-1]
    squashing = (keras.activations.softmax, keras.activations.sigmoid)
    if isinstance(last, keras.layers.Softmax) or getattr(last, "activation", None) in squashing:
        raise UserError(f"Your {name} returns probabilities. Remove its last activation.")
    return model


def copy_start(plan: Plan, own: OwnNetworks) -> None:
    """Store the networks of `start_from` in a new run, fitted to the run's labels and sizes."""
    source, stage = plan.recipe.start_from, plan.recipe.classifier
    earlier = read_spec(export := find_export(source))
    names = earlier.input_shapes.keys() & plan.spec.input_shapes.keys() - own.keys()
    if (stage.network, stage.weights) != (earlier.provenance.get("classifier", "own"), "none"):
        names.discard("classifier")
    if not continues_segmenter(Settings(plan.recipe.settings())):
        names.discard("segmenter")
    if not names:
        raise UserError(
            f"This run would use no network of {source}. Leave classifier.network and "
            "classifier.weights out, or the segmenter's network, weights, loss and filters."
        )
    for name in sorted(plan.spec.input_shapes.keys() - names - own.keys()):
        log.info("The %s starts anew: %s has none with this run's settings.", name, source)
    for name in names:
        model = load_network(weights_file(export, name, "keras"))
        if name == "classifier":
            model = _relabelled(model, earlier.labels, plan.spec)
        _store_start(model, name, plan)


def _store_start(model: keras.Model, name: str, plan: Plan) -> None:
    if name == "segmenter" and plan.recipe.segmenter.network == "mobile":
        keep_statistics(model)
    with atomic(plan.run.start_file(name)) as partial:
        model.save(partial)


def _relabelled(model: keras.Model, labels: list[str], spec: Spec) -> keras.Model:
    """A classifier with a new head, which keeps what the old one knew of the labels that stay."""
    head = model.layers[-1]
    if not (isinstance(head, keras.layers.Dense) and head.use_bias):
        raise UserError("The classifier to start from must end in a Dense layer with a bias.")
    body = keras.models.clone_model(
        keras.Model(model.input, head.input),
        keras.Input(spec.input_shapes["classifier"], name="pixels"),
        clone_function=lambda layer: layer,
    )
    logits = classification_head(body.output, len(spec.labels))
    fitted = keras.Model(body.input, logits, name=model.name)
    old = {fold(label): index for index, label in enumerate(labels)}
    weights = fitted.layers[-1].get_weights()
    for index, label in enumerate(spec.labels):
        if fold(label) in old:
            for new, known in zip(weights, head.get_weights(), strict=True):
                new[..., index] = known[..., old[fold(label)]]
    fitted.layers[-1].set_weights(weights)
    return fitted
