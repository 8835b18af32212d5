"""Sources list what a dataset holds, without opening its media."""

from etils import epath

from vidjax.data.examples import Dataset
from vidjax.data.sources.folders import find_files, read_class_folders
from vidjax.errors import UserError

__all__ = ["find_files", "open_dataset"]


def open_dataset(location: str, suffixes: frozenset[str]) -> Dataset:
    """Reads the DATA argument of a command. `suffixes` says which files are media."""
    path = epath.Path(location).expanduser()
    if not path.exists():
        raise UserError(
            f"{location} does not exist. --data takes a folder with one subfolder for each class."
        )
    if not path.is_dir():
        raise UserError(f"{location} is a file. --data takes a folder with one subfolder for each class.")
    return read_class_folders(path, suffixes)
