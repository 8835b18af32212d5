"""Decodes video and audio as a player presents them. The rules are in docs/decoding.md."""

from vidjax.data.media.audio import read_audio
from vidjax.data.media.video import Video, read_video

__all__ = ["Video", "read_audio", "read_video"]
