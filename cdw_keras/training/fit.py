"""Fitting the two stages with Keras's `fit`."""

import functools
import logging
import math
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

import cdw_keras
from cdw_keras._core.files import atomic
from cdw_keras.artifacts.manifest import GENERAL
from cdw_keras.data.augment import STILL, Augment
from cdw_keras.data.batches import Draw
from cdw_keras.data.pieces import Pieces
from cdw_keras.data.pipelines import ordered_batches, training_batches
from cdw_keras.data.scenes import Scenes
from cdw_keras.deploy.describing import side_step
from cdw_keras.deploy.formats.native import as_network
from cdw_keras.evaluation.label_errors import write_cross_validated
from cdw_keras.models.weights import load_network
from cdw_keras.training import callbacks, objectives
from cdw_keras.training.distribute import Replicated, Shard, Strategy, sharded
from cdw_keras.training.found import with_found_outlines
from cdw_keras.training.frozen import Activations, prepare_top, split_after
from cdw_keras.training.networks import OwnNetworks, initial_network
from cdw_keras.training.optimizers import build_optimizer
from cdw_keras.training.plan import Plan
from cdw_keras.training.recipe import ClassifierRecipe, SegmenterRecipe
from cdw_keras.training.speedups import mixed_precision, timely_norms, with_fused_norms
from cdw_keras.training.strangers import Segmenter, with_strangers
from cdw_keras.training.teaching import training_crops

_VALIDATION_SCENES = 100  # enough to choose an epoch; the final evaluation uses them all
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Task:
    """What differs between the stages."""

    network: keras.Model  # the part that trains
    draw: Draw
    count: int
    augment: Augment
    validation: tf.data.Dataset
    objective: dict[str, Any]
    pictures: keras.callbacks.Callback


def fit_stages(plan: Plan, own: OwnNetworks, strategy: Strategy) -> dict[str, keras.Model]:
    """Train the stages that are not finished, and return each stage's network."""
    run = plan.run
    networks: dict[str, keras.Model] = {}
    for name in plan.spec.input_shapes:
        file = run.keras_file(name)
        with strategy.scope():
            if file.exists() and name not in own:
                networks[name] = load_network(file)
            elif file.exists():  # Its layers may be of classes that no file can name.
                networks[name] = initial_network(name, plan, own)
                networks[name].load_weights(file)
            else:
                networks[name] = initial_network(name, plan, own)
        if not file.exists():
            _fit(name, TASKS[name](plan, networks, strategy), plan, strategy)
            with atomic(file) as partial:
                networks[name].save(partial)  # Never compiled, so the file loads in plain Keras.
        run.checkpoint(name).unlink(missing_ok=True)
        run.start_file(name).unlink(missing_ok=True)
    run.teacher_file.unlink(missing_ok=True)
    run.lessons_file.unlink(missing_ok=True)
    return networks


def _segmenter_task(plan: Plan, networks: dict[str, keras.Model], strategy: Strategy) -> _Task:
    dataset, recipe, run = plan.dataset, plan.recipe, plan.run
    stage, shape = recipe.segmenter, plan.spec.input_shapes["segmenter"][:2]
    head = objectives.HEADS[stage.loss]
    options = shape, run.folder, bool(stage.keep_aspect), head.targets
    scenes = Scenes(dataset.split("train"), *options)
    samples = dataset.split("val")
    samples = samples[:: len(samples) // _VALIDATION_SCENES + 1]
    samples *= 2 if len(samples) == 1 else 1  # See `never_alone`; the scores are ratios.
    held_out = Scenes(samples, *options)
    validation = ordered_batches(held_out.whole, len(held_out), 4)
    step = side_step(stage.network)
    draw = functools.partial(scenes.window, size=math.ceil(int(stage.window) / step) * step)
    with strategy.scope():
        objective = {"loss": head.loss, "metrics": [objectives.ForegroundOverlap()]}
    pictures = callbacks.SampleOverlays(run.logs("segmenter"), validation)
    return _Task(
        networks["segmenter"], draw, len(scenes), stage.augment, validation, objective, pictures
    )


def _classifier_task(plan: Plan, networks: dict[str, keras.Model], strategy: Strategy) -> _Task:
    dataset, recipe, run = plan.dataset, plan.recipe, plan.run
    stage, labels, spec = recipe.classifier, plan.spec.labels, plan.spec.classifier
    training, samples = dataset.split("train"), dataset.split("val")
    segmenters = _segmenters(plan, networks)
    if stage.outlines == "found" and segmenters:
        training, samples = (with_found_outlines(s, *segmenters[0]) for s in (training, samples))
    pieces, draw = training_crops(training, plan)
    if segmenters and recipe.segmenter.loss == "boxes" and len(labels) > 1 and not stage.frozen:
        draw = with_strangers(draw, len(pieces), plan, segmenters)
    held_out = Pieces(samples, labels, spec, scratch=run.folder)
    network, augment, read = networks["classifier"], stage.augment, held_out.whole
    if stage.frozen:
        body, network = split_after(network, stage.frozen)
        log.info("Running the frozen layers on %d × %d crops", stage.views, len(pieces))
        kept = Activations(body, pieces, run.folder, int(stage.views), augment, recipe.seed)
        draw, augment, read = kept.random, STILL, Activations(body, held_out, run.folder).whole
        probabilities = prepare_top(network, kept, pieces, stage.label_smoothing)
        write_cross_validated(run.cross_validation_file, pieces.origins, probabilities)
    validation = ordered_batches(read, len(held_out), stage.batch_size)
    loss = keras.losses.CategoricalCrossentropy(True, stage.label_smoothing)
    with strategy.scope():
        pictures = callbacks.ConfusionMatrix(
            run.logs("classifier"), labels, strategy.num_replicas_in_sync
        )
        metrics = [keras.metrics.CategoricalAccuracy("accuracy"), pictures.metric]
    objective = {"loss": loss, "metrics": metrics}
    return _Task(network, draw, len(pieces), augment, validation, objective, pictures)


def _segmenters(plan: Plan, networks: dict[str, keras.Model]) -> list[Segmenter]:
    """The run's own, and the general one, which has not learned to pass over any material."""
    if not plan.spec.segmenter:
        return []
    general = cdw_keras.load(GENERAL)
    own = as_network(networks["segmenter"], plan.spec.input_shapes["segmenter"])
    theirs = [(general.networks["segmenter"], spec) for spec in [general.spec.segmenter] if spec]
    return [(own, plan.spec.segmenter), *theirs]


TASKS = {"segmenter": _segmenter_task, "classifier": _classifier_task}


def _fit(name: str, task: _Task, plan: Plan, strategy: Strategy) -> None:
    """Train from the last checkpoint, if there is one, and end with the best epoch's weights."""
    recipe, run = plan.recipe, plan.run
    stage: SegmenterRecipe | ClassifierRecipe = getattr(recipe, name)
    steps = int(stage.steps)
    pieces = sum(not o.disputed for sample in plan.dataset.split("val") for o in sample.outlines)
    checkpoint = callbacks.Checkpoint(
        run.checkpoint(name), run.logs(name) / "history.csv", stage.patience, pieces
    )

    def batches(shard: Shard) -> tf.data.Dataset:
        order = task.augment, stage.sampling, int(stage.batch_size), recipe.seed
        return training_batches(task.draw, task.count, *order, done * steps, shard)

    with (
        mixed_precision(task.network, recipe.precision) as policy,
        timely_norms(task.network, steps * stage.epochs),
    ):
        with strategy.scope():
            twin = Replicated(with_fused_norms(task.network), next(iter(task.validation)))
            twin.compile(build_optimizer(stage, policy), **task.objective, jit_compile=False)
            done = checkpoint.restore(twin)
        if done < stage.epochs and not checkpoint.out_of_patience:
            board = keras.callbacks.TensorBoard(str(run.logs(name)), write_graph=False)
            settings = callbacks.Settings(run.logs(name), recipe.stage_settings(name))
            twin.fit(
                sharded(strategy, batches),
                # Every replica sees all of it: shards of a last, short batch could be empty.
                validation_data=sharded(strategy, lambda _: task.validation),
                validation_steps=len(task.validation),
                initial_epoch=done,
                epochs=stage.epochs,
                steps_per_epoch=steps,
                callbacks=[
                    task.pictures,
                    board,
                    settings,
                    checkpoint,
                    callbacks.Progress(name, done),
                ],
                shuffle=False,
                verbose=0,
            )
    checkpoint.restore_best()
