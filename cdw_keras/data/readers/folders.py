"""Class folders, with or without split folders above or below them."""

from cdw_keras.data.readers.source import Source


def read(source: Source) -> bool:
    classes = source.class_folders(source.images) if source.path.is_dir() else {}
    # Beside a broken annotation file, the folders are probably not classes at all.
    if source.broken and (
        len(set(classes.values())) < 2 or any(map(source.image_like, source.broken))
    ):
        return False
    for image, label in classes.items():
        source.add(image, label)
    return bool(classes)
