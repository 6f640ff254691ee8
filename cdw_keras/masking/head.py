"""From the teacher's vectors to materials: by their words, and by examples where there are some.

The words' logits are a prior. Examples fit a logistic regression on top of it, which therefore
learns only what the words get wrong.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from cdw_keras.masking import teacher
from cdw_keras.masking.materials import in_words

_SCALE = 112.7  # SigLIP 2's own, from a cosine to a logit
_PHRASES = (
    "this is a photo of {}.",
    "a photo of a piece of {}.",
    "{} waste",
    "an item made of {}.",
)
_ON_A_BELT = (
    "a piece of {} waste on a conveyor belt.",
    "a close-up photo of a broken fragment of {}.",
)
_IN_A_PHOTO = ("this is a photo of {} packaging.", "this is a photo of a {} container.")
# What else a camera may show. One that is this like a material's words is another name for it.
_SYNONYM, _SAME = 0.94, 0.97
_OTHERS = (
    *("paper", "cardboard", "plastic", "glass", "metal", "wood", "textile", "rubber", "brick"),
    *("concrete", "ceramic", "foam", "food", "plants", "electronics"),
)
_NO_WASTE = (
    *("a human hand", "a work glove", "an empty conveyor belt", "a shadow", "a part of a machine"),
    *("a person", "an animal", "a room", "a landscape", "a blank surface"),
)
# Logits by which something else must fit better, for a thing to be no material. Crops say less.
_PHOTO_MARGIN, _BELT_MARGIN = 1.0, 2.0
# Of the words against the examples. The first is the usual one.
_PHOTO_WEIGHTS, _BELT_WEIGHTS = (0.6, 0.2, 1.5), (0.3, 0.1, 1.0)
_PENALTY, _FOLDS = 0.03, 5
_TORN = 0.25  # of two materials' pieces, which may as well be of the other


@dataclass(frozen=True)
class Words:
    """Vectors of phrases, scaled so that a product with an image's vector is a logit."""

    labels: list[str]
    own: np.ndarray  # materials × phrases × width
    others: np.ndarray  # of all that is no material: phrases × width
    on_a_belt: bool

    @staticmethod
    def of(materials: Mapping[str, str], on_a_belt: bool) -> Words:
        """A description counts as much as the name.

        Pieces on a belt are best named by the mean of a material's phrases. Whole items vary more,
        and are best named by the phrase that fits best.
        """
        phrases = _PHRASES + (_ON_A_BELT if on_a_belt else _IN_A_PHOTO)
        names = [*map(in_words, materials), *_OTHERS]
        things = [words.rstrip(".") or in_words(name) for name, words in materials.items()]
        texts = [phrase.format(name) for name in names for phrase in phrases]
        rows = teacher.text_vectors([*texts, *map(_PHRASES[0].format, (*things, *_NO_WASTE))])
        named, descriptions, no_waste = np.split(rows, [len(texts), len(texts) + len(things)])
        named = named.reshape(len(names), len(phrases), -1)
        means, count = _unit(named.mean(axis=1)), len(materials)
        named = means[:, None] if on_a_belt else named
        described = np.array([bool(words) for words in materials.values()])
        descriptions = (descriptions * described[:, None])[:, None]
        own = _unit(named[:count] + descriptions)
        if described.any():  # The name may be a code that says nothing.
            alone = np.where(described[:, None, None], descriptions, own[:, :1])
            own = np.hstack([own, alone])
        others = named[count:][(means[count:] @ means[:count].T).max(axis=1) < _SYNONYM]
        return Words([*materials], _SCALE * own, _SCALE * np.vstack([*others, no_waste]), on_a_belt)

    def logits(self, vectors: np.ndarray) -> np.ndarray:
        return np.einsum("nw,mpw->nmp", vectors, self.own).max(axis=2)

    def strangeness(self, vectors: np.ndarray) -> np.ndarray:
        """By how much something else fits better than any material."""
        return (vectors @ self.others.T).max(axis=1) - self.logits(vectors).max(axis=1)

    def synonyms(self) -> list[tuple[str, str]]:
        means = _unit(self.own.mean(axis=1))
        alike = np.argwhere(np.triu(means @ means.T, 1) > _SAME)
        return [(self.labels[a], self.labels[b]) for a, b in alike]


@dataclass(frozen=True)
class Head:
    words: Words
    weight: float  # of the words
    kernel: np.ndarray
    bias: np.ndarray
    limits: np.ndarray  # for each material, the strangeness above which a piece is not of it
    held_out: np.ndarray  # each example's logits, from a fit without it

    def logits(self, vectors: np.ndarray) -> np.ndarray:
        return self.weight * self.words.logits(vectors) + vectors @ self.kernel + self.bias


def fit_head(words: Words, examples: np.ndarray, classes: np.ndarray, pool: np.ndarray) -> Head:
    """`pool` holds vectors of what is to be named. It shows which differences are large."""
    count = len(words.labels)
    margin = _BELT_MARGIN if words.on_a_belt else _PHOTO_MARGIN
    limits = np.full(count, margin)
    if not len(classes):
        kernel = np.zeros((words.own.shape[2], count))
        return Head(words, 1, kernel, np.zeros(count), limits, np.zeros((0, count)))
    for label in np.unique(classes):  # What the user calls a material is one, whatever it fits.
        usual = np.quantile(words.strangeness(examples[classes == label]), 0.9)
        limits[label] = max(margin, usual + 0.5)
    mean, whitening = whitened(pool)
    features, prior = (examples - mean) @ whitening, words.logits(examples)
    lean = _lean(prior, classes) * words.on_a_belt
    prior, weights = prior - lean, _BELT_WEIGHTS if words.on_a_belt else _PHOTO_WEIGHTS
    folds = np.argsort(classes, kind="stable").argsort() % _FOLDS

    def held_out(weight: float) -> np.ndarray:
        logits = weight * prior
        for out in (folds == fold for fold in range(_FOLDS if len(classes) >= _FOLDS else 0)):
            logits[out] += features[out] @ _fit(features[~out], classes[~out], weight * prior[~out])
        return logits

    tried = {weight: held_out(weight) for weight in weights}
    # Another weight must get two more examples right than the usual one.
    right = {w: (tried[w].argmax(axis=1) == classes).sum() + 1.5 * (w == weights[0]) for w in tried}
    weight = max(right, key=right.__getitem__)
    kernel = whitening @ _fit(features, classes, weight * prior)
    return Head(words, weight, kernel, -mean @ kernel - weight * lean, limits, tried[weight])


def _lean(prior: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """By how much the words favour each material that has examples, whichever of those is shown.

    A rig's light and blur make all its pieces look more like one material than they are.
    """
    shown, lean = np.unique(classes), np.zeros(prior.shape[1])
    means = np.mean([prior[classes == label][:, shown].mean(axis=0) for label in shown], axis=0)
    lean[shown] = means - means.mean()
    return lean


def whitened(pool: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A mean and a matrix after which no few directions dominate, and the usual length is 1."""
    mean = pool.mean(axis=0)
    _, lengths, axes = np.linalg.svd(pool - mean, full_matrices=False)
    variances = lengths**2 / len(pool)
    scales = (variances + variances.sum() / 10 + 1e-6) ** -0.5
    return mean, axes.T * scales / np.sqrt(variances @ scales**2 + 1e-6)


def _fit(features: np.ndarray, classes: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Each material that has examples weighs the same."""
    counts, count = np.bincount(classes), prior.shape[1]
    weights = (len(classes) / np.count_nonzero(counts) / counts[classes])[:, None]
    targets = np.eye(count)[classes]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(prior + features @ flat.reshape(-1, count), axis=1)
        gradient = (features.T @ (weights * (np.exp(logs) - targets))).ravel() + _PENALTY * flat
        return _PENALTY / 2 * flat @ flat - (weights * targets * logs).sum(), gradient

    start = np.zeros(features.shape[1] * count)
    best = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 100})
    return best.x.reshape(-1, count)


def confused(labels: Sequence[str], probabilities: np.ndarray) -> list[tuple[str, str]]:
    """The pairs of materials between which many pieces are torn."""
    best = probabilities.argmax(axis=1)
    rivals = probabilities > probabilities.max(axis=1, keepdims=True) / 3

    def torn(a: int, b: int) -> bool:
        own = (best == a) | (best == b)
        return bool((own & rivals[:, a] & rivals[:, b]).sum() > max(_TORN * own.sum(), 2))

    pairs = itertools.combinations(range(len(labels)), 2)
    return [(labels[a], labels[b]) for a, b in pairs if torn(a, b)]


def plea(pair: tuple[str, str]) -> str:
    return (
        f"The teacher cannot tell {pair[0]} from {pair[1]} well. Give more photos of both with "
        "--examples, or say how they differ with --describe."
    )


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
