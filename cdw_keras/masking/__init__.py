"""Masks for unlabelled photos and videos. `make_masks` is the `masks` command's Python form."""

from cdw_keras.masking.job import make_masks

__all__ = ["make_masks"]
