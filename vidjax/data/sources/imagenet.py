"""ImageNet as it unpacks. Its validation images lie in one folder, and their labels in a file elsewhere."""

import io
import logging
import re
from collections.abc import Iterator

from vidjax.data.dataset import Dataset
from vidjax.data.examples import Example
from vidjax.data.kinds import SUFFIXES, suffix_of
from vidjax.data.names import split_in
from vidjax.data.sources.location import Data
from vidjax.data.sources.rows import Row, assemble, class_table
from vidjax.data.sources.text import numbered_lines
from vidjax.data.sources.walking import join, names_in, walk
from vidjax.errors import UserError
from vidjax.storage import Path

logger = logging.getLogger(__name__)

_KAGGLE_LABELS = "LOC_val_solution.csv"
_DEVKIT = "ILSVRC2012_devkit_t12"
_SYNSET = re.compile(r"n\d{8}")


def read_imagenet(root: Path, data: Data) -> Dataset | None:
    """The classes are WordNet ids in sorted order, as in TFDS. None if `root` has no ImageNet labels."""
    names = names_in(root)
    if _KAGGLE_LABELS in names:
        labels = _kaggle_labels(root / _KAGGLE_LABELS)
    elif _DEVKIT in names:
        labels = _devkit_labels(root / _DEVKIT / "data")
    else:
        return None
    images = root / "ILSVRC" / "Data" / "CLS-LOC" if "ILSVRC" in names else root
    folders = [name for name in names_in(images) if split_in(name) and (images / name).is_dir()]
    if not folders:
        raise UserError(f"{images} has no train or val folder. Unpack ImageNet's archives into those.")
    logger.info(f"Reading {root} as ImageNet.")

    def rows() -> Iterator[Row]:
        for folder in folders:
            split = split_in(folder)
            assert split is not None
            prefix = join(images, folder)
            for parts in walk(images / folder):
                if suffix_of(parts[-1]) not in SUFFIXES["image"]:
                    continue
                path = join(prefix, *parts)
                stem = parts[-1].rpartition(".")[0]
                synset = _SYNSET.match(stem)  # Training images are named after their class.
                label = synset[0] if synset else labels.get(stem)
                if label is None and split != "test":
                    raise UserError(f"{path} is not among the images that ImageNet's label files list.")
                yield Row(path, split, Example(path, (label,) if label else ()))

    return assemble(root, rows(), class_table(data), data.label_offset)


def _kaggle_labels(file: Path) -> dict[str, str]:
    """Each row has an image, and then a class and four coordinates for each box."""
    labels = {}
    for where, line in numbered_lines(file):
        image = re.search(r"ILSVRC\w+", line)
        synset = _SYNSET.search(line)
        if image and synset:
            labels[image[0]] = synset[0]
        elif image:
            raise UserError(f"{where}: expected an image's id, and then a class such as n01440764.")
    return labels


def _devkit_labels(folder: Path) -> dict[str, str]:
    """Line N has the class of image N, in the devkit's own numbering, which meta.mat explains."""
    import scipy.io

    meta = folder / "meta.mat"
    try:
        synsets = scipy.io.loadmat(io.BytesIO(meta.read_bytes()), squeeze_me=True)["synsets"]
        by_number = {str(int(synset["ILSVRC2012_ID"])): str(synset["WNID"]) for synset in synsets}
    except (OSError, KeyError, ValueError, scipy.io.matlab.MatReadError) as error:
        raise UserError(f"{meta} is not the devkit's table of classes ({error}).") from error
    labels = {}
    lines = numbered_lines(folder / "ILSVRC2012_validation_ground_truth.txt")
    for image, (where, number) in enumerate(lines, start=1):
        if number not in by_number:
            raise UserError(f"{where}: {number!r} is not the number of a class in {meta.name}.")
        labels[f"ILSVRC2012_val_{image:08}"] = by_number[number]
    return labels
