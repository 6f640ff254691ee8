"""Fixed views of each piece, for a network that is too slow to see a new one at every step."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np

from cdw_keras.data.augment import STILL, Augment
from cdw_keras.data.pieces import Pieces
from cdw_keras.runtime.threads import default_threads

_BATCH = 8  # Larger ones are no faster on a CPU.
_AHEAD = 128


def views_of(pieces: Pieces, count: int, augment: Augment, seed: int) -> Iterator[np.ndarray]:
    """Every piece as it is, and then `count` - 1 times every piece in a random pose."""

    def view(number: int, index: int) -> np.ndarray:
        rng = np.random.default_rng([seed, 3, number, index])
        return pieces.random(rng, augment if number else STILL, index)[0]

    with ThreadPoolExecutor(default_threads()) as pool:
        for number, start in itertools.product(range(count), range(0, len(pieces), _AHEAD)):
            indices = range(start, min(start + _AHEAD, len(pieces)))
            yield from pool.map(functools.partial(view, number), indices)


def through(network: keras.Model, inputs: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """The network's output for each input."""
    pending = iter(inputs)
    while batch := list(itertools.islice(pending, _BATCH)):
        # A short batch is filled up, because another shape would be traced anew.
        filled = np.stack(batch + batch[:1] * (_BATCH - len(batch)))
        yield from network.predict_on_batch(filled.astype(np.float32))[: len(batch)]
