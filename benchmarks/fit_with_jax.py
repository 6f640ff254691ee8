"""Fit a started run's classifier on a GPU that has JAX but no TensorFlow.

    python -m cdw_keras.train --data PATH --recipe NAME --out RUN    # stop it at "Training into"
    KERAS_BACKEND=jax python benchmarks/fit_with_jax.py RUN --data PATH
    python -m cdw_keras.train --out RUN --resume                     # exports, scores and reports

The network, the batches, the optimiser and the choice of epoch are those of `train`. Where
TensorFlow sees the GPU, `train` alone does the same.
"""

import argparse
import multiprocessing
from collections import deque
from collections.abc import Callable, Iterator
from multiprocessing.pool import Pool
from pathlib import Path

import cv2
import keras

from cdw_keras.data.batches import Example, batch_of_step, stacked
from cdw_keras.data.pieces import Pieces
from cdw_keras.runs import Run
from cdw_keras.training.checkpoint import Checkpoint
from cdw_keras.training.networks import initial_network
from cdw_keras.training.optimizers import build_optimizer
from cdw_keras.training.recipe import load_recipe
from cdw_keras.training.teaching import training_crops

_batch: Callable[[int], Example]  # which the forked workers inherit


def _make(step: int) -> Example:
    return _batch(step)


def _ahead(pool: Pool, first: int, depth: int) -> Iterator[Example]:
    pending = deque(pool.apply_async(_make, (first + step,)) for step in range(depth))
    for step in range(first + depth, 2**31):
        pending.append(pool.apply_async(_make, (step,)))
        yield pending.popleft().get()


def main() -> None:
    global _batch  # noqa: PLW0603
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path)
    parser.add_argument("--data", help="the data's place on this machine")
    parser.add_argument("--workers", type=int, default=4, help="processes that augment")
    args = parser.parse_args()

    cv2.setNumThreads(0)
    run, recipe = Run.open(args.run), load_recipe(args.run / "recipe.toml")
    stage, spec, dataset = recipe.classifier, run.spec, run.dataset(args.data)
    if stage.frozen or stage.outlines == "found":
        parser.error("this fits whole networks, on labelled outlines")
    pieces, draw = training_crops(dataset.split("train"), recipe, run)
    held_out = Pieces(dataset.split("val"), spec.labels, spec.classifier)
    order = stage.augment, stage.sampling, stage.batch_size, recipe.seed
    _batch = batch_of_step(draw, len(pieces), *order)

    with multiprocessing.get_context("fork").Pool(args.workers) as pool:
        network = initial_network("classifier", recipe, run, {})
        twin = keras.Model(network.input, network.output)  # The saved one stays uncompiled.
        loss = keras.losses.CategoricalCrossentropy(True, stage.label_smoothing)
        twin.compile(build_optimizer(stage), loss, metrics=["accuracy"])
        files = run.checkpoint("classifier"), run.history_file("classifier")
        checkpoint = Checkpoint(*files, stage.patience)
        done = checkpoint.restore(twin)
        twin.fit(
            _ahead(pool, done * stage.steps, 3 * args.workers),
            validation_data=stacked(map(held_out.whole, range(len(held_out)))),
            validation_batch_size=len(held_out),
            initial_epoch=done,
            epochs=stage.epochs,
            steps_per_epoch=stage.steps,
            callbacks=[checkpoint],
            shuffle=False,
            verbose=2,
        )
    checkpoint.restore_best()
    network.save(run.keras_file("classifier"))
    files[0].unlink()


if __name__ == "__main__":
    main()
