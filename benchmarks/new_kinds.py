"""Cross-validate the frozen networks on whole photos, with folds of whole look-alike groups.

    python benchmarks/new_kinds.py TRASHNET [--networks NAME ...]

Each gets the logistic regression of `train`, on unaugmented photos at 224 px. The test split is
left out. `names` is `train --materials` with the labelled photos.
"""

import argparse

import keras
import numpy as np

from cdw_keras.checking import check_dataset
from cdw_keras.data.pieces import Pieces
from cdw_keras.data.readers import read_dataset
from cdw_keras.masking import teacher
from cdw_keras.masking.head import Words, fit_head
from cdw_keras.models import BACKBONES
from cdw_keras.runtime.spec import ClassifierSpec
from cdw_keras.training.probe import fit_probe
from cdw_keras.training.views import through

FOLDS, DRAWS = 5, 2000
NETWORKS = ("convnext-pooled", "efficientnet-pooled", "siglip", "names")


def features_of(name, photos):
    pixels = (photos.whole(index)[0] for index in range(len(photos)))
    if name in ("siglip", "names"):
        return teacher.image_vectors(pixels, len(photos))  # They are cached.
    network = BACKBONES[name].build((teacher.SIZE, teacher.SIZE, 3), 2, weights="imagenet")
    body = keras.Model(network.input, network.get_layer("features").output)
    return np.stack(list(through(body, pixels)))


def right(name, photos, labels, folds):
    """For each photo, whether a head that has not seen its fold names it."""
    features, classes = features_of(name, photos), photos.classes
    logits = np.zeros((len(classes), len(labels)))
    for out in (folds == fold for fold in range(FOLDS)):
        known = features[~out], classes[~out]
        if name == "names":
            words = Words.of(dict.fromkeys(labels, ""), on_a_belt=False)
            logits[out] = fit_head(words, *known, known[0]).logits(features[out])
        else:
            kernel, bias = fit_probe(*known, len(labels), 0.1)
            logits[out] = features[out] @ kernel + bias
    return logits.argmax(axis=1) == classes


def with_interval(values, groups):
    """A mean, and its 95% bootstrap interval over groups."""
    sums, sizes = np.bincount(groups, values), np.bincount(groups)
    draws = np.random.default_rng(0).integers(len(sums), size=(DRAWS, len(sums)))
    low, high = np.percentile(sums[draws].sum(axis=1) / sizes[draws].sum(axis=1), (2.5, 97.5))
    return f"{np.mean(values):.3f} ({low:.3f} to {high:.3f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=NETWORKS)
    args = parser.parse_args()
    dataset = read_dataset(args.data)
    tested = {sample.name for sample in dataset.split("test")}
    grouped = check_dataset(dataset, keep_supplied=False).dataset
    samples = {s.name: s for s in grouped.samples if s.name not in tested}
    labels = sorted(dataset.counts())
    spec = ClassifierSpec(teacher.SIZE, 1.0, "neighbours", 0, keep_aspect=False)
    photos = Pieces([*samples.values()], labels, spec)
    units, groups = np.unique([samples[n].unit for n, _ in photos.origins], return_inverse=True)
    folds = np.random.default_rng(0).permutation(len(units))[groups] % FOLDS
    print(f"{len(photos)} photos in {len(units)} groups; accuracy, and gain over the first")
    first = None
    for name in args.networks:
        hits = right(name, photos, labels, folds).astype(float)
        first = hits if first is None else first
        print(name, with_interval(hits, groups), with_interval(hits - first, groups), flush=True)


if __name__ == "__main__":
    main()
