"""Distil `household` from SigLIP 2: an EfficientNet learns its vectors and its answers.

    python tools/household.py TRASHNET LABTRASH BELT --out runs/household

OUT is then a run on TrashNet, for `tools/bundle.py`. It takes about 35 minutes on one core.
"""

import argparse
import hashlib
import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import scipy.linalg

import cdw_keras
from cdw_keras.artifacts.seen import Seen, Use
from cdw_keras.data.augment import STILL, Augment
from cdw_keras.data.batches import Example
from cdw_keras.data.dataset import Sample
from cdw_keras.data.pieces import Pieces
from cdw_keras.data.pipelines import training_batches
from cdw_keras.data.readers import read_dataset
from cdw_keras.deploy.formats.tflite import convert
from cdw_keras.deploy.job import export_run
from cdw_keras.evaluation.matching import compare
from cdw_keras.masking import teacher
from cdw_keras.masking.head import Words, fit_head
from cdw_keras.runtime.backends.lite import LiteNetwork
from cdw_keras.runtime.region import ious
from cdw_keras.training import load_recipe
from cdw_keras.training.networks import initial_network
from cdw_keras.training.optimizers import build_optimizer
from cdw_keras.training.plan import Plan
from cdw_keras.training.speedups import with_fused_norms
from cdw_keras.training.starting import Request

SETTINGS = {
    "licence": "CC BY 4.0",
    "classifier.network": "efficientnet-pooled",
    "classifier.epochs": 10,
    "classifier.steps": 150,
    "classifier.batch_size": 16,
    "classifier.learning_rate": 0.0002,
    "classifier.augment.backdrop": 0.55,
    "classifier.size_limit": teacher.SIZE,
    "classifier.min_confidence": 0.75,  # It declines about a tenth of the validation photos.
}
RUBBLE = "rubble"
PENALTY = 0.15


def pieces_of(frames: list[Sample], names: dict[str, str]) -> Iterator[Sample]:
    """The whole pieces that `belt` outlines, renamed by `names`; "" stands for no label."""
    for image in compare(cdw_keras.load("belt"), frames):
        (height, width), found = image.sample.shape, [guess.outline for guess in image.guesses]
        regions = [outline.region(image.sample.shape) for outline in found]
        near = {n for iou, n, _ in ious(regions, image.sample.regions()) if iou > 0.05}
        labels = {n: names[""] for n, o in enumerate(found) if n not in near}
        labels = {n: name for n, name in labels.items() if found[n].area > 0.01 * height * width}
        labels |= {n: names[image.labels[truth]] for truth, n in image.pairs.items()}
        outlines = (
            replace(o, label=labels.get(n, ""))
            for n, o in enumerate(found)
            if min(*o.box[:2], width - o.box[2], height - o.box[3]) > 3
        )
        yield replace(image.sample, outlines=tuple(outlines))


def views(pieces: Pieces, network: LiteNetwork, augment: Augment, seed: int) -> np.ndarray:
    colours, rng = augment.colours(), np.random.default_rng(seed)
    crops = (colours(pieces.random(rng, augment, n)[0], rng) for n in range(len(pieces)))
    return np.concatenate([network(crop[None]) for crop in crops])


def standardised(logits: np.ndarray) -> np.ndarray:
    centred = logits - logits.mean(axis=1, keepdims=True)
    return centred / centred.std()


def lessons(plan: Plan, sets: list[Pieces]) -> tuple[np.ndarray, np.ndarray]:
    """Each piece's wanted logits followed by the teacher's vector, and its class.

    The logits are half the label's and half the teacher's. Rubble is none of the materials, so it
    gets even odds.
    """
    labels, rng = plan.run.labels, np.random.default_rng(0)
    count, classes = len(labels), np.concatenate([pieces.classes for pieces in sets])
    crops = (pieces.random(rng, STILL, n)[0] for pieces in sets for n in range(len(pieces)))
    vectors, named = teacher.image_vectors(crops, len(classes)), classes < count
    words = Words.of(dict.fromkeys(labels, ""), on_a_belt=False)
    answers = fit_head(words, vectors[named], classes[named], vectors).logits(vectors[named])
    logits = np.zeros((len(classes), count), np.float32)
    logits[named] = standardised(answers) + standardised(np.eye(count)[classes[named]])
    vectors -= vectors.mean(axis=0)
    return np.hstack([logits, vectors * (logits.std() / vectors.std())]), classes


def ridge(features: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """A kernel and a bias."""
    mean, middle = (np.average(rows, 0, weights) for rows in (features, targets))
    spread = features.std(axis=0)
    spread += np.median(spread) / 2
    roots = np.sqrt(weights / weights.sum())[:, None]
    inputs = ((features - mean) / spread * roots).astype(np.float32)
    gram = inputs.T @ inputs + PENALTY * np.eye(len(spread))
    kernel = scipy.linalg.solve(gram, inputs.T @ ((targets - middle) * roots), assume_a="pos")
    kernel /= spread[:, None]
    return [kernel, middle - mean @ kernel]


def tune(student: keras.Model, sets: list[Pieces], targets: np.ndarray, plan: Plan) -> None:
    """Teach the later stages to give a piece's target whatever its pose, light and ground."""
    stage, count = plan.recipe.classifier, len(plan.run.labels)
    for layer in student.layers[:-1]:
        late = layer.name.startswith(("stage3", "stage4", "stage5"))
        layer.trainable = late and not isinstance(layer, keras.layers.BatchNormalization)

    def draw(rng: np.random.Generator, augment: Augment, _: int | None) -> Example:
        filmed = int(rng.integers(len(targets)) >= len(sets[0]))
        index = sets[filmed].pick(rng)
        return sets[filmed].random(rng, augment, index)[0], targets[filmed * len(sets[0]) + index]

    def loss(wanted: Any, given: Any) -> Any:
        squares = keras.ops.square(wanted - given)
        return keras.ops.mean(squares[:, :count]) + keras.ops.mean(squares[:, count:])

    twin = with_fused_norms(student)
    twin.compile(build_optimizer(stage), loss, jit_compile=False)
    batches = training_batches(
        draw, len(targets), stage.augment, "balanced", stage.batch_size, 0, 0
    )
    twin.fit(batches, epochs=stage.epochs, steps_per_epoch=stage.steps, shuffle=False, verbose=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("trashnet", "labtrash", "belt"):
        parser.add_argument(name)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("cdw_keras").setLevel(logging.INFO)
    args.out.mkdir(parents=True, exist_ok=True)

    recipe = load_recipe("household").replace(SETTINGS)
    plan = Request(args.trashnet, recipe, {}, {}).start(args.out, resume=False)
    labtrash, belt = (read_dataset(path) for path in (args.labtrash, args.belt))
    plain = {name: name.rpartition("_")[2] for name in labtrash.counts()}  # one plastic
    frames = [*pieces_of(labtrash.split("train")[::2], plain | {"": "paper"})]
    frames += pieces_of(belt.split("train")[::10], dict.fromkeys([*belt.counts(), ""], RUBBLE))
    labels, augment = [*plan.run.labels, RUBBLE], recipe.classifier.augment
    photo = plan.spec.classifier
    sets = [
        Pieces.for_training(samples, labels, crop, augment, args.out)
        for samples, crop in (
            (plan.dataset.split("train"), photo),
            (frames, replace(photo, margin=1.1, keep_aspect=True)),
        )
    ]
    targets, classes = lessons(plan, sets)

    network = initial_network("classifier", plan, {})
    body = keras.Model(network.input, network.get_layer("features").output)
    lite = LiteNetwork(convert(body, network.input_shape[1:], "float32"))
    # As it is, which counts double; turned and recoloured; and that on a made-up ground.
    changes = ((STILL, 2), (replace(augment, backdrop=0), 1), (replace(augment, backdrop=1), 1))
    features = [views(p, lite, change, n) for n, (change, _) in enumerate(changes) for p in sets]
    weights = np.concatenate(
        [share * np.bincount(classes)[classes] ** -0.5 for _, share in changes]
    )
    # A head that starts right leaves the pretrained layers undisturbed.
    head = keras.layers.Dense(targets.shape[1])
    student = keras.Model(body.input, head(body.output))
    head.set_weights(ridge(np.concatenate(features), np.tile(targets, (len(changes), 1)), weights))
    tune(student, sets, targets, plan)
    network.layers[-1].set_weights([w[..., : len(plan.run.labels)] for w in head.get_weights()])
    network.save(plan.run.keras_file("classifier"))

    digests = (hashlib.sha256(sample.path.read_bytes()).hexdigest() for sample in frames)
    Seen(dict.fromkeys(digests, Use("train", "", False))).write(args.out)
    export_run(plan.run, plan.dataset)


if __name__ == "__main__":
    main()
