"""Keras functional builders. Every model takes pixels from 0 to 255 and returns logits."""

from cdw_keras.models import convnext, efficientnet, mobilenet, resnet, siglip
from cdw_keras.models.backbone import Backbone
from cdw_keras.models.baselines import build_googlenet, build_mobilenet_v1, build_vgg16
from cdw_keras.models.convnext import build_convnext
from cdw_keras.models.efficientnet import build_efficientnet
from cdw_keras.models.mobile_unet import build_mobile_unet
from cdw_keras.models.mobilenet import build_mobilenet_v4
from cdw_keras.models.resnet import build_resnet, build_resnet50
from cdw_keras.models.siglip import build_siglip
from cdw_keras.models.unet import build_unet, build_unet_on

BACKBONES = {
    "mobilenet-short": mobilenet.backbone(short=True),
    "mobilenet-pooled": mobilenet.backbone(pooled=True),
    "mobilenet": mobilenet.backbone(),
    "efficientnet-pooled": efficientnet.BACKBONE,
    "convnext-pooled": convnext.backbone(pooled=True),
    "convnext": convnext.backbone(),
    "siglip": siglip.BACKBONE,
    "resnet18": resnet.backbone(18),
    "resnet50": resnet.backbone(50),
    "improved-resnet50": resnet.backbone(50, improved=True),
    "vgg16": Backbone(build_vgg16, large=True),
    "googlenet": Backbone(build_googlenet, large=True),
    "mobilenet-v1": Backbone(build_mobilenet_v1),
}

__all__ = [
    "BACKBONES",
    "Backbone",
    "build_convnext",
    "build_efficientnet",
    "build_googlenet",
    "build_mobile_unet",
    "build_mobilenet_v1",
    "build_mobilenet_v4",
    "build_resnet",
    "build_resnet50",
    "build_siglip",
    "build_unet",
    "build_unet_on",
    "build_vgg16",
]
