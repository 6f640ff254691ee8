"""tf.data pipelines over `Scenes` and `Pieces`."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from cdw_keras.data.augment import Augment

Example = tuple[np.ndarray, np.ndarray]  # uint8 image, float32 target


def training_batches(
    draw: Callable[[np.random.Generator], Example],
    augment: Augment,
    batch_size: int,
    seed: int,
    first_step: int = 0,
) -> tf.data.Dataset:
    """Endless augmented batches. Each depends on the seed and its step alone, so a fit resumes."""
    colours = augment.colours()

    def batch(step: int) -> list[Example]:
        rng = np.random.default_rng([seed, step])
        colours.set_random_seed(int(rng.integers(2**31)))
        examples = [draw(rng) for _ in range(batch_size)]
        return [(colours(image=image)["image"], target) for image, target in examples]

    return _batches(tf.data.Dataset.counter(first_step), batch, draw(np.random.default_rng(0)))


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
