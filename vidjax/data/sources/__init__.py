"""Sources list what a dataset holds, without opening its media. docs/data.md describes each."""

from vidjax.data.sources.folders import find_files
from vidjax.data.sources.opening import open_dataset

__all__ = ["find_files", "open_dataset"]
