"""EfficientNet-B0 with Noisy Student's weights (Xie et al., 2020), for unfamiliar photos."""

import keras
from keras import KerasTensor, layers

from cdw_keras.models.backbone import Backbone
from cdw_keras.models.blocks import Shape, classification_head, normalise
from cdw_keras.models.weights import Weights, load_weights, naming_misfits, read_weights

REPOSITORY = "timm/tf_efficientnet_b0.ns_jft_in1k@625afb926af7ee851c12bdfef4520d7b2ba679d5"
# Width, kernel, the first block's stride, and blocks. The published network has one more stage.
_STAGES = (
    (16, 3, 1, 1),
    (24, 3, 2, 2),
    (40, 5, 2, 2),
    (80, 3, 2, 3),
    (112, 5, 1, 3),
    (192, 5, 2, 4),
)
_TAPS = ("stage3_2", "stage4_2", "stage5_1", "stage5_2", "stage5_3")


def build_efficientnet(
    input_shape: Shape = (224, 224, 3), num_classes: int = 5, weights: Weights = None
) -> keras.Model:
    """Build most of EfficientNet-B0, with a linear head on several depths. int8 ruins it.

    Args:
        input_shape: Height, width and channels.
        num_classes: The number of logits.
        weights: None, "imagenet" or a safetensors file with timm's names.

    Returns:
        A model from pixels, (batch, H, W, C), to logits, (batch, num_classes).

    Example:
        >>> from cdw_keras import models
        >>> models.build_efficientnet((64, 64, 3), num_classes=3).output_shape
        (None, 3)
    """
    pixels = keras.Input(input_shape, name="pixels")
    names, means = {"stem": ("conv_stem", "bn1")}, {}
    gates: dict[str, str] = {}
    x = _conv(normalise(pixels), 32, 3, "stem", 2)
    for stage, (width, kernel, stride, count) in enumerate(_STAGES):
        for index in range(count):
            name, source, inputs = f"stage{stage}_{index}", f"blocks.{stage}.{index}", x
            parts = {"expand": "pw", "mix": "dw", "project": "pwl"}
            parts = parts if stage else {"mix": "dw", "project": "pw"}
            for number, (part, conv) in enumerate(parts.items(), 1):
                names[f"{name}_{part}"] = (f"{source}.conv_{conv}", f"{source}.bn{number}")
            gates |= {f"{name}_gate_{p}": f"{source}.se.conv_{p}" for p in ("reduce", "expand")}
            x = _conv(x, 6 * x.shape[-1], 1, f"{name}_expand") if stage else x
            x = _conv(x, None, kernel, f"{name}_mix", 1 if index else stride)
            means[name] = layers.GlobalAveragePooling2D(keepdims=True, name=f"{name}_mean")(x)
            x = _gated(x, means[name], inputs.shape[-1] // 4, f"{name}_gate")
            x = _conv(x, width, 1, f"{name}_project", activation=False)
            x = layers.Add(name=f"{name}_add")([inputs, x]) if index else x
    # Pooling one pixel flattens it. A reshape would fix the batch size in TFLite.
    taps = [layers.GlobalAveragePooling2D(name=f"{tap}_pool")(means[tap]) for tap in _TAPS]
    x = layers.Concatenate(name="features")(taps)
    model = keras.Model(pixels, classification_head(x, num_classes), name="efficientnet")
    if weights is not None:
        # The last block ends at its mean, so the model lacks the rest of it.
        tensors, used = read_weights(weights, REPOSITORY), {layer.name for layer in model.layers}
        load_weights(model, tensors, {k: v for k, v in names.items() if f"{k}_conv" in used})
        for name in used & gates.keys():
            with naming_misfits(model, name):
                weight, bias = (tensors[f"{gates[name]}.{part}"] for part in ("weight", "bias"))
                model.get_layer(name).set_weights([weight.transpose(2, 3, 1, 0), bias])
    return model


def _conv(
    x: KerasTensor,
    filters: int | None,
    kernel: int,
    name: str,
    stride: int = 1,
    activation: bool = True,
) -> KerasTensor:
    """Unlike `conv_bn`, with the padding and epsilon of TensorFlow, which trained the weights."""
    options = {"strides": stride, "padding": "same", "use_bias": False, "name": f"{name}_conv"}
    if filters is None:
        x = layers.DepthwiseConv2D(kernel, **options)(x)
    else:
        x = layers.Conv2D(filters, kernel, **options)(x)
    x = layers.BatchNormalization(momentum=0.9, name=f"{name}_bn")(x)
    return layers.Activation("silu", name=f"{name}_silu")(x) if activation else x


def _gated(x: KerasTensor, mean: KerasTensor, width: int, name: str) -> KerasTensor:
    """Squeeze and excitation."""
    gate = layers.Conv2D(width, 1, activation="silu", name=f"{name}_reduce")(mean)
    gate = layers.Conv2D(x.shape[-1], 1, activation="sigmoid", name=f"{name}_expand")(gate)
    return layers.Multiply(name=name)([x, gate])


BACKBONE = Backbone(build_efficientnet, True, 0.0001, detailed=True, tensor="conv_stem.weight")
