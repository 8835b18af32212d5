"""Files from the Hugging Face Hub."""

import re
from pathlib import Path

from vidjax.errors import UserError

WEIGHT_SUFFIXES = (".safetensors", ".npz", ".pth", ".pt", ".bin", ".msgpack", ".pyth", ".tar.gz")
_USUAL_FOLDERS = ("runs/", "models/", "checkpoints/")
_HUB_NAME = re.compile(r"[A-Za-z0-9][\w.-]*/[\w.-]+")
# Users of mirrors set HF_HUB_ETAG_TIMEOUT to decades, and the Hub's client overflows past 24 days.
_MAX_TIMEOUT_SECONDS = 86_400


class Repository:
    """Fetches single files: a repository often holds the same weights three times."""

    def __init__(self, name: str):
        self.name = name.removeprefix("hf-hub:")
        self._problems: list[Exception] = []

    @property
    def is_plausible(self) -> bool:
        """A mistyped path is not looked for on the Hub, where a stranger could own that name."""
        if self.name.startswith(_USUAL_FOLDERS):
            return False
        looks_local = self.name.endswith(WEIGHT_SUFFIXES) or Path(self.name).parent.is_dir()
        return bool(_HUB_NAME.fullmatch(self.name)) and not looks_local

    def fetch(self, file: str) -> Path | None:
        import huggingface_hub as hub
        from huggingface_hub import constants

        constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
        try:
            return Path(hub.hf_hub_download(self.name, file))
        except (
            hub.errors.EntryNotFoundError,
            hub.errors.HfHubHTTPError,
            hub.errors.HFValidationError,
        ) as error:
            self._problems.append(error)
            return None

    def not_found(self, what: str) -> UserError:
        return UserError(
            f"The {what} {self.name} does not exist here, and could not be fetched from the Hugging Face Hub "
            f"({type(self._problems[0]).__name__}). Check the name and the connection, or download it and "
            "give its path."
        )
