"""Makes decoders from a stream's settings, and says what each codec can be trusted with."""

import dataclasses
from typing import cast

import av
from av.video.codeccontext import VideoCodecContext

from vidjax.data.media import limits

# These can skip a frame that no other frame refers to, packet by packet.
SKIPS_UNREFERENCED = frozenset({"h264", "hevc", "mpeg1video", "mpeg2video", "mpeg4"})

# These mark a frame in which they concealed damage. They can therefore run without `strict`, under
# which they also stop at harmless faults such as a malformed caption.
MARKS_DAMAGE = frozenset(
    {"h264", "mpeg1video", "mpeg2video", "mpeg4", "h263", "flv"}
    | {"msmpeg4v2", "msmpeg4", "wmv1", "wmv2", "wmv3", "vc1"}
)

MAX_REORDER_DEPTH = 16  # The most frames that H.264 may hold back.

_COPIED_FIELDS = (
    *("width", "height", "pix_fmt", "bits_per_coded_sample"),
    *("colorspace", "color_range", "color_trc", "color_primaries"),
)


@dataclasses.dataclass(frozen=True)
class DecoderSettings:
    """What a decoder needs from the container, kept so that it can start without one."""

    codec: str
    fields: dict[str, object]
    tag: str | None
    reorder_depth: int = 0

    @classmethod
    def of(cls, context: VideoCodecContext) -> "DecoderSettings":
        fields = {name: value for name in _COPIED_FIELDS if (value := getattr(context, name)) is not None}
        try:
            tag = context.codec_tag
        except UnicodeDecodeError:
            tag = None
        return cls(context.name, fields, tag)

    def new_decoder(self, extradata: bytes | None, *, strict: bool) -> VideoCodecContext:
        decoder = cast(VideoCodecContext, av.CodecContext.create(self.codec, "r"))
        for name, value in self.fields.items():
            setattr(decoder, name, value)
        if self.tag:
            decoder.codec_tag = self.tag
        decoder.extradata = extradata
        configure(decoder, strict=strict)
        if self.codec == "h264":
            # Left to guess, it drops the first frame that arrives later than it expected.
            decoder.reorder_depth = min(self.reorder_depth, MAX_REORDER_DEPTH)
        return decoder


def configure(decoder: VideoCodecContext, *, strict: bool) -> None:
    """Prepares a decoder that is not open yet. With `strict` it raises where it would conceal."""
    decoder.thread_count = 1  # Callers decode many files at once, which wastes less.
    decoder.options = {"max_pixels": str(limits.MAX_FRAME_PIXELS)}
    if strict:
        decoder.options["err_detect"] = "crccheck+explode"
