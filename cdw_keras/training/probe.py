"""Logistic regression on a network's features: a start for its head, and a check of the labels."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

_PENALTY = 8.0  # on the squared weights, against the loss summed over pieces
_FOLDS = 5
_FEWEST = 15  # pieces of a material, below which its labels are believed
_UNLIKELY = 0.01


def fit_probe(
    features: np.ndarray, classes: np.ndarray, count: int, smoothing: float = 0
) -> list[np.ndarray]:
    """A kernel and a bias for `count` classes. A piece weighs more the rarer its class is."""
    mean, spread = features.mean(axis=0), features.std(axis=0)
    spread += 0.05 * np.median(spread) + 1e-6
    inputs = np.column_stack([(features - mean) / spread, np.ones(len(features), np.float32)])
    targets = np.eye(count, dtype=np.float32)[classes] * (1 - smoothing) + smoothing / count
    weights = np.bincount(classes)[classes, None].astype(np.float32) ** -0.5
    weights /= weights.mean()

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        kernel = flat.reshape(-1, count).astype(np.float32)
        logs = log_softmax(inputs @ kernel, axis=1)
        gradient = inputs.T @ (weights * (np.exp(logs) - targets)) + 2 * _PENALTY * kernel
        value = _PENALTY * np.square(kernel).sum() - (weights * targets * logs).sum()
        return float(value), gradient.ravel().astype(float)

    start = np.zeros(inputs.shape[1] * count)
    best = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 100}).x
    kernel, bias = best.reshape(-1, count)[:-1] / spread[:, None], best[-count:]
    return [kernel.astype(np.float32), (bias - mean @ kernel).astype(np.float32)]


def cross_validated(features: np.ndarray, classes: np.ndarray, count: int) -> np.ndarray:
    """Each piece's probabilities, from a probe that has not seen its label."""
    shuffled = np.random.default_rng(0).permutation(len(classes))
    by_class = shuffled[classes[shuffled].argsort(kind="stable")]
    probabilities = np.eye(count, dtype=np.float32)[classes]
    for fold in range(_FOLDS):
        held_out = np.isin(np.arange(len(classes)), by_class[fold::_FOLDS])
        held_out &= np.bincount(classes)[classes] > 1  # No other piece could vouch for it.
        kernel, bias = fit_probe(features[~held_out], classes[~held_out], count)
        probabilities[held_out] = softmax(features[held_out] @ kernel + bias, axis=1)
    return probabilities


def suspects(probabilities: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Which labels are so unlikely that training is better off without them.

    At most a fifth of a material goes: more would say that the features cannot tell it apart.
    """
    belief = probabilities[np.arange(len(classes)), classes]
    suspect = np.zeros(len(classes), bool)
    for label in np.flatnonzero(np.bincount(classes) >= _FEWEST):
        own = classes == label
        suspect |= own & (belief < min(_UNLIKELY, np.quantile(belief[own], 0.2)))
    return suspect
