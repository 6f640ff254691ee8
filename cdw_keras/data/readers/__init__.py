"""Recognise a data set's format and read it. Each reader returns whether the format was its own."""

import os

from cdw_keras.data.dataset import Dataset
from cdw_keras.data.readers import coco, folders, labelme, masked, masks, table, voc, yolo
from cdw_keras.data.readers.source import Source
from cdw_keras.data.remote import locate
from cdw_keras.errors import UserError

_READERS = {
    "automatic masks": masked.read,
    "COCO": coco.read,
    "labelme": labelme.read,
    "Pascal VOC": voc.read,
    "YOLO": yolo.read,
    "images with masks": masks.read,
    "CSV list": table.read,
    "class folders": folders.read,
}


def read_dataset(data: str | os.PathLike[str]) -> Dataset:
    """Read a folder, an annotation file, a .zip archive or a named public set, changing nothing."""
    source = Source(locate(data))
    for name, read in _READERS.items():
        if read(source):
            return source.dataset(name)
    if source.broken:
        raise next(iter(source.broken.values()))
    if not source.images:
        raise UserError(f"{source.path} holds no images. Point --data at labelled photos.")
    raise UserError(
        f"{source.path} holds no labels in a known format ({', '.join(_READERS)}). Put the "
        "photos of each material in a folder of its name, or add their annotation files."
    )
