"""The default segmenter: a U-Net on MobileNetV4, whose cells each describe their own piece."""

import keras
from keras import KerasTensor, layers

from cdw_keras.models.blocks import Shape, conv_bn
from cdw_keras.models.mobilenet import REPOSITORY, even_out, mobilenet_v4_maps
from cdw_keras.models.weights import Weights, load_weights, read_weights
from cdw_keras.runtime.grouping import CHANNELS

# The encoder's last block at each stride from 32 to 4, and the decoder's width there.
_LEVELS = (("stage3_5", 96), ("stage2_5", 64), ("stage1_1", 48), ("stage0_1", 32))


def build_mobile_unet(
    input_shape: Shape = (None, None, 3), num_classes: int = CHANNELS, weights: Weights = None
) -> keras.Model:
    """Build a U-Net with added skips on MobileNetV4-Conv-Small.

    Args:
        input_shape: Height, width and channels. The sides are multiples of 32.
        num_classes: Logits for each cell of 4 × 4 pixels. The default is the head that tells
            pieces apart by their boxes.
        weights: The encoder's: None, "imagenet" or a safetensors file with timm's names.

    Returns:
        A model from (batch, H, W, C) to (batch, H/4, W/4, num_classes).

    Example:
        >>> from cdw_keras import models
        >>> models.build_mobile_unet((96, 128, 3)).output_shape
        (None, 24, 32, 14)
    """
    pixels = keras.Input(input_shape, name="pixels")
    maps, names = mobilenet_v4_maps(pixels)
    (deepest, width), *finer = _LEVELS
    x = conv_bn(maps[deepest], width, 3, "up_top")
    for level, (source, width) in enumerate(finer):
        x = _up(x, maps[source], width, f"up{level}")
    # Loud features under a head that starts at zero let the logits grow large in few steps. The
    # head's start also keeps a cell's four quarters alike, so that edges come out smooth.
    x = conv_bn(x, 48, 1, "up_head")
    logits = layers.Conv2D(num_classes, 1, kernel_initializer="zeros", name="logits")(x)
    model = keras.Model(pixels, logits, name="mobile_unet")
    gamma = model.get_layer("up_head_bn").gamma
    gamma.assign(3 * gamma)
    if weights is not None:
        load_weights(model, read_weights(weights, REPOSITORY), names)
        even_out(model)
        _favour_the_decoder(model)
    return model


def keep_statistics(model: keras.Model) -> None:
    """Freeze the BatchNorm of an encoder that is already trained on belts.

    A batch of a few windows has other statistics than whole frames, and training would first have
    to make up for that.
    """
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization) and layer.name.startswith(
            ("stem", "stage")
        ):
            layer.trainable = False


def _up(x: KerasTensor, skip: KerasTensor, width: int, name: str) -> KerasTensor:
    x = conv_bn(x, width, 1, f"{name}_a")
    x = layers.UpSampling2D(interpolation="bilinear", name=f"{name}_enlarge")(x)
    if skip.shape[-1] != width:
        skip = conv_bn(skip, width, 1, f"{name}_skip")
    return conv_bn(layers.Add(name=f"{name}_join")([skip, x]), width, 3, f"{name}_b")


def _favour_the_decoder(model: keras.Model) -> None:
    """Freeze what is slow to train and has little to learn, and let the new layers learn fastest.

    On a CPU, the gradients of the stem and the depthwise kernels take a third of a step. Before
    a BatchNorm, a kernel's scale changes only how far each of Adam's steps turns it.
    """
    for layer in model.layers[:-1]:
        if layer.name.startswith("stem") or isinstance(layer, layers.DepthwiseConv2D):
            layer.trainable = False
        elif isinstance(layer, layers.Conv2D):
            layer.kernel.assign((0.4 if layer.name.startswith("up") else 5) * layer.kernel)
