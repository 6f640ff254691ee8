"""Test accuracy of the default recipe's head when it has only some photos of each class.

    python benchmarks/few_photos.py RUN

RUN is a finished run of the default recipe on whole photos. Its frozen layers know nothing of the
data, so they run once; each draw then fits the head as `train` starts it.
"""

import argparse
from pathlib import Path

import numpy as np

from cdw_keras.data.pieces import Pieces
from cdw_keras.models.weights import load_network
from cdw_keras.runs import Run
from cdw_keras.training.frozen import Activations, split_after
from cdw_keras.training.probe import fit_probe
from cdw_keras.training.recipe import load_recipe

DRAWS = 30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path)
    run = Run.open(parser.parse_args().run)
    stage, dataset = load_recipe(run.folder / "recipe.toml").classifier, run.dataset()
    if stage.frozen != "features":
        parser.error("the run must have classifier.frozen = features")
    body, _ = split_after(load_network(run.keras_file("classifier")), stage.frozen)

    def read(split: str) -> tuple[np.ndarray, np.ndarray, list[str]]:
        pieces = Pieces(dataset.split(split), run.spec.labels, run.spec.classifier)
        kept = Activations(body, pieces, run.folder)
        features = np.stack([kept.whole(index)[0] for index in range(len(kept))])
        return features, pieces.classes, [name for name, _ in pieces.origins]

    (features, classes, _), (test, truth, names) = read("train"), read("test")
    clean = ~np.isin(names, list(run.leaking()))
    rng, count = np.random.default_rng(0), len(run.spec.labels)
    print(f"Mean and range of {DRAWS} draws; {len(test)} test photos, {clean.sum()} without leaks")
    for photos in (5, 10, 30, 100):
        scores = []
        for _ in range(DRAWS):
            each = (rng.permutation(np.flatnonzero(classes == c))[:photos] for c in range(count))
            drawn = np.concatenate(list(each))
            kernel, bias = fit_probe(features[drawn], classes[drawn], count, stage.label_smoothing)
            right = (test @ kernel + bias).argmax(axis=1) == truth
            scores.append((right.mean(), right[clean].mean()))
        shown = (f"{s.mean():.3f} ({s.min():.3f}–{s.max():.3f})" for s in np.transpose(scores))
        print(f"{photos:3} a class:", *shown)


if __name__ == "__main__":
    main()
