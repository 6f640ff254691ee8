"""Blocks that the builders share."""

from collections.abc import Sequence

import keras
from keras import KerasTensor, layers

Shape = tuple[int | None, int | None, int]

_IMAGENET_MEAN = (123.675, 116.28, 103.53)
_IMAGENET_STD = (58.395, 57.12, 57.375)


def is_large(network: keras.Model) -> bool:
    """Whether its arithmetic outweighs all else that a step or an image costs."""
    return network.count_params() >= 5_000_000


def normalise(pixels: KerasTensor) -> KerasTensor:
    """Standardise with ImageNet's statistics. Channels that are not RGB get their average."""
    channels = pixels.shape[-1]
    mean, std = (
        [*(values if channels >= 3 else ()), *[sum(values) / 3] * channels][:channels]
        for values in (_IMAGENET_MEAN, _IMAGENET_STD)
    )
    scale = [1 / s for s in std]
    offset = [-m / s for m, s in zip(mean, std, strict=True)]
    return layers.Rescaling(scale, offset, name="normalise")(pixels)


def conv_bn(
    x: KerasTensor,
    filters: int | None,
    kernel: int,
    name: str,
    stride: int = 1,
    relu: bool = True,
) -> KerasTensor:
    """Convolution, BatchNorm and ReLU; depthwise if `filters` is None.

    Strided convolutions pad both sides equally, as the pretrained weights expect. Keras's "same"
    would pad one side only.
    """
    padding = "same"
    if stride > 1 and kernel > 1:
        x = layers.ZeroPadding2D((kernel - 1) // 2, name=f"{name}_pad")(x)
        padding = "valid"
    options = {"strides": stride, "padding": padding, "use_bias": False, "name": f"{name}_conv"}
    if filters is None:
        x = layers.DepthwiseConv2D(kernel, depthwise_initializer="he_normal", **options)(x)
    else:
        x = layers.Conv2D(filters, kernel, kernel_initializer="he_normal", **options)(x)
    # Keras's default momentum of 0.99 leaves the statistics stale after a short training.
    x = layers.BatchNormalization(momentum=0.9, epsilon=1e-5, name=f"{name}_bn")(x)
    return layers.ReLU(name=f"{name}_relu")(x) if relu else x


def pooled_depths(maps: Sequence[KerasTensor], activation: str) -> KerasTensor:
    """A hidden layer on the mean activations of several depths, which the layer "features" joins.

    A pretrained network's last layers know objects, and its earlier ones know materials.
    """
    means = [layers.GlobalAveragePooling2D(name=f"depth{i}_pool")(x) for i, x in enumerate(maps)]
    x = layers.Concatenate(name="features")(means)
    x = layers.BatchNormalization(momentum=0.95, epsilon=1e-5, name="features_bn")(x)
    return layers.Dense(512, activation, name="hidden")(x)


def classification_head(features: KerasTensor, num_classes: int) -> KerasTensor:
    """Logits from a vector of features. The small start leaves pretrained features intact."""
    if num_classes < 1:
        raise ValueError(f"num_classes must be 1 or more. Received: {num_classes}")
    start = keras.initializers.RandomNormal(stddev=0.01)
    return layers.Dense(num_classes, kernel_initializer=start, name="logits")(features)
