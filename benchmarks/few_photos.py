"""Test accuracy of the default recipe's head when it has only some photos of each class.

    python benchmarks/few_photos.py RUN

RUN is a finished run of the default recipe on whole photos. Its frozen layers know nothing of the
data, so they run once; each draw then trains a new head, on unaugmented photos alone.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np

from cdw_keras.data.pieces import Pieces
from cdw_keras.runs import Run
from cdw_keras.training.frozen import Activations, split_after
from cdw_keras.training.networks import initial_network
from cdw_keras.training.optimizers import build_optimizer
from cdw_keras.training.recipe import load_recipe

DRAWS = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path)
    run = Run.open(parser.parse_args().run)
    recipe, dataset = load_recipe(run.folder / "recipe.toml"), run.dataset()
    stage = recipe.classifier
    if stage.frozen != "features":
        parser.error("the run must have classifier.frozen = features")
    body, top = split_after(initial_network("classifier", recipe, run, {}), stage.frozen)

    def read(split: str) -> tuple[np.ndarray, np.ndarray, list[str]]:
        pieces = Pieces(dataset.split(split), run.spec.labels, run.spec.classifier)
        kept = Activations(body, pieces, run.folder)
        features = np.stack([kept.whole(index)[0] for index in range(len(kept))])
        return features, pieces.classes, [name for name, _ in pieces.origins]

    (features, classes, _), (test, truth, names) = read("train"), read("test")
    clean = ~np.isin(names, list(run.leaking()))
    rng, count = np.random.default_rng(0), len(run.spec.labels)
    stage, start = replace(stage, steps=50), top.get_weights()
    loss = keras.losses.CategoricalCrossentropy(True, stage.label_smoothing)
    print(f"Mean and range of {DRAWS} draws; {len(test)} test photos, {clean.sum()} without leaks")
    for photos in (10, 30, 90):
        scores = []
        for _ in range(DRAWS):
            each = (rng.permutation(np.flatnonzero(classes == c))[:photos] for c in range(count))
            drawn = rng.choice(np.concatenate(list(each)), stage.epochs * 50 * stage.batch_size)
            top.set_weights(start)
            top.compile(build_optimizer(stage), loss, steps_per_execution=50)
            top.fit(features[drawn], np.eye(count)[classes[drawn]], stage.batch_size, verbose=0)
            right = np.argmax(top(test), axis=1) == truth
            scores.append((right.mean(), right[clean].mean()))
        shown = (f"{s.mean():.3f} ({s.min():.3f}–{s.max():.3f})" for s in np.transpose(scores))
        print(f"{photos} a class:", *shown, flush=True)


if __name__ == "__main__":
    main()
