"""Keras functional builders. Every model takes pixels from 0 to 255 and returns logits."""

from cdw_keras.models.baselines import build_googlenet, build_mobilenet_v1, build_vgg16
from cdw_keras.models.convnext import build_convnext
from cdw_keras.models.mobilenet import build_mobilenet_v4
from cdw_keras.models.resnet import build_resnet, build_resnet50
from cdw_keras.models.unet import build_unet, build_unet_on

__all__ = [
    "build_convnext",
    "build_googlenet",
    "build_mobilenet_v1",
    "build_mobilenet_v4",
    "build_resnet",
    "build_resnet50",
    "build_unet",
    "build_unet_on",
    "build_vgg16",
]
