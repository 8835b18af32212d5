"""Makes other files of the same recording."""

import av

from vidjax.data.media import Video


def remux(source, target):
    """The same packets in the container that `target` names, with a new title."""
    with av.open(str(source)) as reader, av.open(str(target), "w") as writer:
        writer.metadata["title"] = target.name
        streams = {
            stream.index: writer.add_stream_from_template(stream, opaque=True) for stream in reader.streams
        }
        for packet in reader.demux():
            if packet.size:
                packet.stream = streams[packet.stream.index]
                writer.mux(packet)
    return target


def reencode(source, target, side):
    with Video(source) as video, av.open(str(target), "w") as writer:
        options = {"crf": "26", "x264-params": "cpu-independent=1"}
        stream = writer.add_stream("libx264", rate=25, width=side, height=side, options=options)
        for frame in video.read(size=(side, side)):
            writer.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        writer.mux(stream.encode())
    return target
