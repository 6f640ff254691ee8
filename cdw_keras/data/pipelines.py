"""tf.data pipelines over `Scenes` and `Pieces`."""

import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from cdw_keras.data.augment import STILL, Augment, Sampling

Example = tuple[np.ndarray, np.ndarray]  # uint8 image, float32 target
Draw = Callable[[np.random.Generator, Augment, int | None], Example]


def training_batches(
    draw: Draw,
    count: int,
    augment: Augment,
    sampling: Sampling,
    batch_size: int,
    seed: int,
    first_step: int = 0,
    shard: tuple[int, int] = (0, 1),
) -> tf.data.Dataset:
    """Endless augmented batches of `count` examples.

    Each example depends on the seed and its position alone, so a fit resumes exactly. A `shard`
    (i, n) holds every nth example of each batch, from the ith.
    """
    colours = augment.colours()
    per_pass = count * (2 if sampling == "one-copy" else 1)

    @functools.lru_cache(2)
    def order(lap: int) -> np.ndarray:
        return np.random.default_rng([seed, 1, lap]).permutation(per_pass)

    def example(position: int) -> Example:
        lap, place = divmod(position, per_pass)
        index = None if sampling == "balanced" else int(order(lap)[place])
        if sampling == "one-copy" and index is not None:
            position = index  # The copy is the same in every pass.
            if index >= count:
                return draw(np.random.default_rng([seed, 2, lap, index]), STILL, index - count)
        rng = np.random.default_rng([seed, 0, position])
        image, target = draw(rng, augment, index)
        return colours(image, rng), target

    def batch(step: int) -> list[Example]:
        places = range(shard[0], max(batch_size, shard[1]), shard[1])
        return [example(step * batch_size + place) for place in places]

    return _batches(tf.data.Dataset.counter(first_step), batch, example(0))


def ordered_batches(read: Callable[[int], Example], count: int, batch_size: int) -> tf.data.Dataset:
    """Examples 0 to `count` - 1, unchanged."""

    def batch(start: int) -> list[Example]:
        return [read(index) for index in range(start, min(start + batch_size, count))]

    return _batches(tf.data.Dataset.range(0, count, batch_size), batch, read(0))


def _batches(
    indices: tf.data.Dataset, batch: Callable[[int], list[Example]], example: Example
) -> tf.data.Dataset:
    def stacked(index: np.ndarray) -> Example:
        images, targets = zip(*batch(int(index)), strict=True)
        return np.stack(images), np.stack(targets)

    def load(index: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        images, targets = tf.numpy_function(stacked, [index], (tf.uint8, tf.float32))
        images.set_shape((None, *example[0].shape))
        targets.set_shape((None, *example[1].shape))
        return tf.cast(images, tf.float32), targets

    return indices.map(load).prefetch(2)  # One thread: the albumentations pipeline has state.
