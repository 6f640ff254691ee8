"""Thresholds that are chosen on validation data."""

from collections.abc import Sequence
from statistics import median_low

from cdw_keras.evaluation.matching import Comparison

_CANDIDATES = [step / 20 for step in range(4, 17)]
_AS_GOOD = 0.005  # of the F-score
# A missed piece is lost, while a false fragment must still pass the classifier and the tracker.
_BETA = 1.5


def choose_min_objectness(images: Sequence[Comparison]) -> float:
    """The middle one of the thresholds with about the best F-score, given results without one.

    An easy validation set likes a wide range, whose top would lose the pieces of a harder day.
    """
    pieces = sum(len(image.labels) for image in images)
    guesses = [guess.objectness for image in images for guess in image.guesses]
    hits = [image.guesses[index].objectness for image in images for index in image.pairs.values()]

    def score(threshold: float) -> float:
        right, kept = (sum(value >= threshold for value in values) for values in (hits, guesses))
        return (1 + _BETA**2) * right / (_BETA**2 * pieces + kept)

    best = max(map(score, _CANDIDATES))
    return median_low(value for value in _CANDIDATES if score(value) >= best - _AS_GOOD)
