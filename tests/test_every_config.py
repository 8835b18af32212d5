"""Each shipped config, scaled down, takes a real step on files of its kind."""

import av
import numpy as np
import pytest
from PIL import Image

import vidjax
from tests.support import losses
from vidjax.config import load_config, shipped_configs
from vidjax.data.synthetic import drifting_shape

SMALLER = {
    "ViViT": {"size": None, "width": 16, "depth": 1, "num_heads": 2, "mlp_width": 16},
    "Perceiver": {
        "num_latents": 4,
        "width": 16,
        "num_heads": 2,
        "tower_depth": 1,
        "num_towers": 2,
        "num_cross_attends": 2,
    },
    "MorphMLP": {"depths": (1, 1, 1, 1), "widths": (8, 8, 8, 8), "chunk_lengths": (2, 4, 4, 2)},
    "R3D": {"depth": 14, "stem_width": 2},
}
SMALLER_INPUTS = {
    "crop_size": 32,
    "view_size": 40,
    "num_frames": 4,
    "num_clips": 2,
    "num_points": 64,
    "seconds": 0.16,
}


def write_video_with_sound(path, rng):
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", rate=25, height=64, width=64)
        audio = container.add_stream("aac", rate=16000, layout="mono")
        for frame in drifting_shape("up", rng, 12):
            container.mux(video.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        sound = av.AudioFrame.from_ndarray(rng.uniform(-0.5, 0.5, (1, 8000)).astype("f"), "fltp", "mono")
        sound.sample_rate = 16000
        container.mux([*audio.encode(sound), *audio.encode(), *video.encode()])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A folder for each kind of input. Sound is read from the videos."""
    root, rng = tmp_path_factory.mktemp("kinds"), np.random.default_rng(0)

    def path(*parts):
        root.joinpath(*parts).parent.mkdir(parents=True, exist_ok=True)
        return root.joinpath(*parts)

    for index in range(6):
        label, picture = (
            ("turn left", "turn right")[index % 2],
            Image.fromarray(drifting_shape("up", rng, 1)[0]),
        )
        write_video_with_sound(path("video", label, f"{index}.mp4"), rng)
        picture.save(path("image", label, f"{index}.jpg"))
        picture.save(path("masked_image", "images", f"{index}.jpg"))
        picture.convert("L").point(lambda level: level > 110).save(
            path("masked_image", "masks", f"{index}.png")
        )
        np.save(path("points", label, f"{index}.npy"), rng.normal(size=(100, 3)))
    (root / "audio").symlink_to(root / "video")
    return root


@pytest.mark.slow
@pytest.mark.parametrize("name", shipped_configs())
def test_a_real_step(name, data, tmp_path):
    config = load_config(name, {"init": None, "batch_size": 2, "num_steps": 1, "accumulation_steps": 1})
    config.backbone.update(SMALLER[config.backbone.factory.__name__])
    config.inputs.update(
        {field: value for field, value in SMALLER_INPUTS.items() if config.inputs.get(field)}
    )
    model = vidjax.train(config, data / config.inputs.factory.kind, tmp_path)
    ((step, loss),) = losses(tmp_path)
    assert step == 1
    assert 0 < loss < 100
    assert len(model.class_names) == 2
    assert (tmp_path / "validation.json").exists()
