"""Tells recordings apart by their content: exactly by identity, and roughly by fingerprint."""

from vidjax.data.recordings.fingerprints import Fingerprint
from vidjax.data.recordings.identity import is_known, without_sound
from vidjax.data.recordings.survey import fingerprints_of, identities_of

__all__ = ["Fingerprint", "fingerprints_of", "identities_of", "is_known", "without_sound"]
