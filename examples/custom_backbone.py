"""Train, evaluate and export a U-Net on an encoder of your own.

python examples/custom_backbone.py DATA RUN [KEY=VALUE ...]
"""

import sys

import keras
from keras import layers

from cdw_keras import models
from cdw_keras.training import train
from cdw_keras.training.recipe import parse_settings


def segmenter(input_shape, outputs):
    """Any encoder will do that gives feature maps at strides 2, 4, 8 and so on."""
    pixels = keras.Input(input_shape)
    x, features = layers.Rescaling(1 / 255)(pixels), []
    for width in (16, 24, 32):
        x = layers.Conv2D(width, 5, strides=2, padding="same", use_bias=False)(x)
        x = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))
        features.append(x)
    return models.build_unet_on(keras.Model(pixels, features), outputs)


run = train(
    sys.argv[1], sys.argv[2], None, parse_settings(sys.argv[3:]), networks={"segmenter": segmenter}
)
print(run.folder / "report.html")
