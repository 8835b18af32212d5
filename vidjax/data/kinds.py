"""The kinds of media, and the file names that go with them."""

from typing import Literal

Kind = Literal["video", "image", "audio", "points", "masked_image"]


def _suffixes(names: str) -> frozenset[str]:
    return frozenset(f".{name}" for name in names.split())


SUFFIXES: dict[Kind, frozenset[str]] = {
    "video": _suffixes(
        "3g2 3gp apng asf avi divx dv f4v flv gif h264 hevc m2ts m2v m4v mjpeg mkv mov mp4 mpeg mpg mts mxf "
        "ogv qt ts vob webm wmv y4m"
    ),
    "image": _suffixes("bmp jpeg jpg pgm png ppm tif tiff webp"),
    "audio": _suffixes("aac aif aiff amr au caf flac m4a mka mp3 oga ogg opus wav wma"),
    "points": _suffixes("npy obj off ply pts stl txt xyz"),
}
ANY_SUFFIX = frozenset().union(*SUFFIXES.values()) - {".txt"}  # That is more often a list than a cloud.

# The files that serve a model of each kind, best first. An image is a video of one frame.
READABLE: dict[Kind | None, tuple[Kind, ...]] = {
    "video": ("video", "image"),
    "image": ("image",),
    "masked_image": ("image",),
    "audio": ("audio", "video"),
    "points": ("points",),
    None: ("video", "image", "audio", "points"),
}


def suffix_of(name: str) -> str:
    return name[name.rfind(".") :].lower() if "." in name else ""
