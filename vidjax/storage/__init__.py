"""The one way to files, whether they are on a disk or in a bucket."""

from vidjax.storage.buckets import BucketPath, Status
from vidjax.storage.copying import download_folder, local_copy, remove_folder, upload_folder
from vidjax.storage.paths import (
    Path,
    PathLike,
    absolute,
    as_path,
    is_url,
    open_for_reading,
    path_text,
    read_range,
    status_of,
    statuses_of,
)
from vidjax.storage.writing import cache_folder, exclusively, staged, write_whole

__all__ = [
    "BucketPath",
    "Path",
    "PathLike",
    "Status",
    "absolute",
    "as_path",
    "cache_folder",
    "download_folder",
    "exclusively",
    "is_url",
    "local_copy",
    "open_for_reading",
    "path_text",
    "read_range",
    "remove_folder",
    "staged",
    "status_of",
    "statuses_of",
    "upload_folder",
    "write_whole",
]
