"""Fitting the two stages with Keras's `fit`."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from cdw_keras import models
from cdw_keras.data.dataset import Dataset
from cdw_keras.data.pieces import ROOM_TO_TURN, Pieces
from cdw_keras.data.pipelines import Draw, ordered_batches, training_batches
from cdw_keras.data.scenes import Scenes
from cdw_keras.deploy.tensorflow_models import load_network
from cdw_keras.files import atomic
from cdw_keras.runs import Run
from cdw_keras.runtime.spec import Spec
from cdw_keras.training.callbacks import Checkpoint, ConfusionMatrix, Progress, SampleOverlays
from cdw_keras.training.found import with_found_outlines
from cdw_keras.training.fused import with_fused_norms
from cdw_keras.training.objectives import ForegroundOverlap, mask_loss, plain_mask_loss
from cdw_keras.training.optimizers import build_optimizer
from cdw_keras.training.recipe import ClassifierRecipe, Recipe, SegmenterRecipe

_BACKBONES: dict[str, Callable[..., keras.Model]] = {
    "mobilenet-short": functools.partial(models.build_mobilenet_v4, short=True),
    "mobilenet": models.build_mobilenet_v4,
    "resnet18": functools.partial(models.build_resnet, depth=18),
    "resnet50": functools.partial(models.build_resnet50, improved=False),
    "improved-resnet50": models.build_resnet50,
    "vgg16": models.build_vgg16,
    "googlenet": models.build_googlenet,
    "mobilenet-v1": models.build_mobilenet_v1,
}
_VALIDATION_SCENES = 100  # enough to choose an epoch; the final evaluation uses them all


def build_classifier(recipe: Recipe, spec: Spec) -> keras.Model:
    """The untrained second stage of a resolved recipe."""
    keras.utils.set_random_seed(recipe.seed)
    stage = recipe.classifier
    options = {} if stage.weights == "none" else {"weights": stage.weights}
    shape = spec.input_shapes["classifier"]
    return _BACKBONES[stage.network](shape, len(spec.labels), **options)


def fit_segmenter(dataset: Dataset, recipe: Recipe, run: Run) -> None:
    stage, shape = recipe.segmenter, run.spec.input_shapes["segmenter"][:2]
    keras.utils.set_random_seed(recipe.seed)
    filters = None if stage.filters == "auto" else stage.filters
    loss, channels = (mask_loss, 2) if stage.loss == "cores" else (plain_mask_loss, 1)
    model = models.build_unet((None, None, 3), channels, filters, slim=stage.network == "slim")
    scenes = Scenes(dataset.split("train"), shape, run.folder, stage.keep_aspect)
    samples = dataset.split("val")
    samples = samples[:: len(samples) // _VALIDATION_SCENES + 1]
    held_out = Scenes(samples, shape, run.folder, stage.keep_aspect)
    validation = ordered_batches(held_out.whole, len(held_out), 4)
    draw = functools.partial(scenes.window, size=int(stage.window))
    pictures = SampleOverlays(run.logs("segmenter"), validation)
    objective = {"loss": loss, "metrics": [ForegroundOverlap()]}
    _fit(model, "segmenter", recipe, run, draw, len(scenes), validation, objective, pictures)


def fit_classifier(dataset: Dataset, recipe: Recipe, run: Run) -> None:
    stage, labels, spec = recipe.classifier, run.spec.labels, run.spec.classifier
    model = build_classifier(recipe, run.spec)
    training, samples = dataset.split("train"), dataset.split("val")
    if stage.outlines == "found" and run.spec.segmenter:
        network = load_network(run, "segmenter").predict_on_batch
        training, samples = (
            with_found_outlines(split, network, run.spec.segmenter) for split in (training, samples)
        )
    pieces = Pieces(training, labels, spec, ROOM_TO_TURN, run.folder)
    held_out = Pieces(samples, labels, spec, scratch=run.folder)
    validation = ordered_batches(held_out.whole, len(held_out), stage.batch_size)
    pictures = ConfusionMatrix(run.logs("classifier"), labels)
    loss = keras.losses.CategoricalCrossentropy(True, stage.label_smoothing)
    objective = {
        "loss": loss,
        "metrics": [keras.metrics.CategoricalAccuracy("accuracy"), pictures.metric],
    }
    _fit(
        model,
        "classifier",
        recipe,
        run,
        pieces.random,
        len(pieces),
        validation,
        objective,
        pictures,
    )


def _fit(
    model: keras.Model,
    name: str,
    recipe: Recipe,
    run: Run,
    draw: Draw,
    count: int,
    validation: tf.data.Dataset,
    objective: dict[str, Any],
    pictures: keras.callbacks.Callback,
) -> None:
    """Train from the last checkpoint, if there is one, and save the best epoch's network."""
    stage: SegmenterRecipe | ClassifierRecipe = getattr(recipe, name)
    steps, batch_size = int(stage.steps), int(stage.batch_size)
    twin = with_fused_norms(model)
    twin.compile(build_optimizer(stage), **objective)
    checkpoint = Checkpoint(run.checkpoint(name), run.history_file(name))
    done = checkpoint.restore(twin)
    if done < stage.epochs:
        board = keras.callbacks.TensorBoard(str(run.logs(name)), write_graph=False)
        twin.fit(
            training_batches(
                draw, count, stage.augment, stage.sampling, batch_size, recipe.seed, done * steps
            ),
            validation_data=validation,
            initial_epoch=done,
            epochs=stage.epochs,
            steps_per_epoch=steps,
            callbacks=[pictures, board, checkpoint, Progress(name, done)],
            shuffle=False,
            verbose=0,
        )
    checkpoint.restore_best()
    with atomic(run.keras_file(name)) as partial:
        model.save(partial)  # It was never compiled, so the file loads in plain Keras.
    run.checkpoint(name).unlink()
