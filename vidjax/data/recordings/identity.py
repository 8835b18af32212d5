"""The text that names a recording's content: "<digest of its images>-<digest of its audio>".

Either half may be empty. Runs and saved models store these, so what goes into them must never change.
"""

import hashlib
from collections.abc import Iterable

from vidjax.data.names import digest

_UNKNOWN = "?"


def digest_of(pieces: Iterable[bytes]) -> str:
    total = hashlib.blake2b(digest_size=8)
    for piece in pieces:
        total.update(piece)
    return total.hexdigest()


def make_identity(images: str = "", audio: str = "") -> str:
    return f"{images}-{audio}"


def unknown_identity(path: str) -> str:
    """For a file that is missing or cannot be opened, and so has only its folder and name."""
    return _UNKNOWN + digest("/".join(path.split("/")[-2:]))


def is_known(identity: str) -> bool:
    return not identity.startswith(_UNKNOWN)


def without_sound(identity: str) -> str:
    """What a model that takes only pixels can tell of a video."""
    images, dash, _ = identity.partition("-")
    return images + dash if images else identity
