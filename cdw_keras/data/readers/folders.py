"""Class folders, with or without split folders above or below them."""

from cdw_keras.data.readers.source import Source, split_named


def read(source: Source) -> bool:
    if source.path.is_file() or any(source.image_like(file) for file in source.broken):
        return False
    folders = {
        image: [name for name in source.folders(image) if not split_named(name)]
        for image in source.images
    }
    filed = [names for names in folders.values() if names]
    # Skip wrappers such as "images/": the classes are the first level at which folders differ.
    for level in range(max(map(len, filed), default=0)):
        if len({names[level] for names in filed if len(names) > level}) > 1:
            break
    else:
        if not filed or source.broken:
            return False
        level = max(map(len, filed)) - 1
    for image, names in folders.items():
        if len(names) > level:
            source.add(image, names[level])
        else:
            source.note("no labels", image, "it lies outside the class folders")
    return True
