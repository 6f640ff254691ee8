"""Fitting the two stages with Keras's `fit`."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from cdw_keras import models
from cdw_keras.data.dataset import Dataset
from cdw_keras.data.pieces import ROOM_TO_TURN, Pieces
from cdw_keras.data.pipelines import Example, ordered_batches, training_batches
from cdw_keras.data.scenes import Scenes
from cdw_keras.files import atomic
from cdw_keras.runs import Run
from cdw_keras.runtime.spec import Spec
from cdw_keras.training.callbacks import Checkpoint, ConfusionMatrix, Progress, SampleOverlays
from cdw_keras.training.objectives import ForegroundOverlap, mask_loss
from cdw_keras.training.recipe import ClassifierRecipe, Recipe, SegmenterRecipe

_BACKBONES: dict[str, Callable[..., keras.Model]] = {
    "mobilenet-short": functools.partial(models.build_mobilenet_v4, short=True),
    "mobilenet": models.build_mobilenet_v4,
    "resnet18": functools.partial(models.build_resnet, depth=18),
    "resnet50": functools.partial(models.build_resnet50, improved=False),
    "improved-resnet50": models.build_resnet50,
}
_VALIDATION_SCENES = 100  # enough to choose an epoch; the final evaluation uses them all


def build_classifier(recipe: Recipe, spec: Spec) -> keras.Model:
    """The untrained second stage of a resolved recipe."""
    keras.utils.set_random_seed(recipe.seed)
    stage = recipe.classifier
    weights = None if stage.weights == "none" else stage.weights
    shape = spec.input_shapes["classifier"]
    return _BACKBONES[stage.network](shape, len(spec.labels), weights=weights)


def fit_segmenter(dataset: Dataset, recipe: Recipe, run: Run) -> None:
    stage, shape = recipe.segmenter, run.spec.input_shapes["segmenter"][:2]
    keras.utils.set_random_seed(recipe.seed)
    filters = None if stage.filters == "auto" else stage.filters
    model = models.build_unet((None, None, 3), 2, filters, slim=stage.network == "slim")
    scenes = Scenes(dataset.split("train"), shape, run.folder)
    samples = dataset.split("val")
    held_out = Scenes(samples[:: len(samples) // _VALIDATION_SCENES + 1], shape, run.folder)
    validation = ordered_batches(held_out.whole, len(held_out), 4)
    draw = functools.partial(scenes.window, size=int(stage.window), augment=stage.augment)
    pictures = SampleOverlays(run.logs("segmenter"), validation)
    objective = {"loss": mask_loss, "metrics": [ForegroundOverlap()]}
    _fit(model, "segmenter", stage, recipe.seed, run, draw, validation, objective, pictures)


def fit_classifier(dataset: Dataset, recipe: Recipe, run: Run) -> None:
    stage, labels, spec = recipe.classifier, run.spec.labels, run.spec.classifier
    model = build_classifier(recipe, run.spec)
    pieces = Pieces(dataset.split("train"), labels, spec, ROOM_TO_TURN, run.folder)
    held_out = Pieces(dataset.split("val"), labels, spec, scratch=run.folder)
    validation = ordered_batches(held_out.whole, len(held_out), stage.batch_size)
    draw = functools.partial(pieces.random, augment=stage.augment)
    pictures = ConfusionMatrix(run.logs("classifier"), validation, labels)
    loss = keras.losses.CategoricalCrossentropy(True, stage.label_smoothing)
    objective = {"loss": loss, "metrics": [keras.metrics.CategoricalAccuracy("accuracy")]}
    _fit(model, "classifier", stage, recipe.seed, run, draw, validation, objective, pictures)


def _fit(
    model: keras.Model,
    name: str,
    stage: SegmenterRecipe | ClassifierRecipe,
    seed: int,
    run: Run,
    draw: Callable[..., Example],
    validation: tf.data.Dataset,
    objective: dict[str, Any],
    pictures: keras.callbacks.Callback,
) -> None:
    """Train from the last checkpoint, if there is one, and save the best epoch's network."""
    steps = int(stage.steps)
    total = steps * stage.epochs
    schedule = keras.optimizers.schedules.CosineDecay(
        0.0, total - total // 20, warmup_target=float(stage.learning_rate), warmup_steps=total // 20
    )
    optimizer = keras.optimizers.AdamW(schedule, weight_decay=stage.weight_decay)
    model.compile(optimizer, **objective)
    checkpoint = Checkpoint(run.checkpoint(name), run.history_file(name))
    done = checkpoint.restore(model)
    if done < stage.epochs:
        board = keras.callbacks.TensorBoard(str(run.logs(name)), write_graph=False)
        model.fit(
            training_batches(draw, stage.augment, int(stage.batch_size), seed, done * steps),
            validation_data=validation,
            initial_epoch=done,
            epochs=stage.epochs,
            steps_per_epoch=steps,
            callbacks=[pictures, board, checkpoint, Progress(name, done)],
            shuffle=False,
            verbose=0,
        )
    checkpoint.restore_best()
    # Without the optimiser and our loss, the file loads in plain Keras.
    plain = keras.Model(model.input, model.output, name=model.name)
    with atomic(run.keras_file(name)) as partial:
        plain.save(partial)
    run.checkpoint(name).unlink()
