"""The manual's commands and snippets, in order, in one folder. Each training is cut to two steps.

A block is left out if a comment before it says why. One that starts with `# name.py` is that file.
"""

import re
import shlex
import shutil
import sys
import wave
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import vidjax
from tests.test_every_config import write_video_with_sound

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- not run: .+ -->\n)?```(sh|python)\n((?s:.*?))```")
SHORT = {"num_steps": 2, "batch_size": 4}


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """The files that the manual speaks of."""
    root, rng = tmp_path_factory.mktemp("desk"), np.random.default_rng(0)

    def path(*parts):
        root.joinpath(*parts).parent.mkdir(parents=True, exist_ok=True)
        return root.joinpath(*parts)

    for index, split in enumerate(["train"] * 4 + ["val", "val", "test", "test"]):
        label, pixels = "ab"[index % 2], rng.integers(256, size=(48, 64, 3), dtype=np.uint8)
        write_video_with_sound(path("my_videos", split, label, f"{index}.mp4"), rng)
        write_video_with_sound(path("footage", f"{index}.mp4"), rng)
        write_video_with_sound(path("footage_by_subject", label, f"subject{index // 2}.mp4"), rng)
        with wave.open(str(path("my_sounds", label, f"{index}.wav")), "wb") as file:
            file.setparams((1, 2, 8000, 0, "NONE", ""))
            file.writeframes(rng.bytes(8000))
        np.save(path("my_shapes", label, f"{index}.npy"), rng.normal(size=(100, 3)))
        Image.fromarray(pixels).save(path("my_pictures", "images", f"{index}.jpg"))
        Image.fromarray(pixels[..., 0] // 100).save(path("my_pictures", "masks", f"{index}.png"))
    shutil.copy(root / "footage" / "0.mp4", root / "clip.mp4")
    shutil.copy(root / "my_pictures" / "images" / "0.jpg", root / "street.jpg")
    return root


@pytest.mark.download
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_page_runs(page, desk, command, monkeypatch):
    monkeypatch.chdir(desk)
    monkeypatch.setattr(sys, "path", list(sys.path))
    train = vidjax.train
    monkeypatch.setattr(
        vidjax,
        "train",
        lambda config, data, workdir, fields=None: train(config, data, workdir, SHORT | (fields or {})),
    )
    blocks = BLOCK.findall(page.read_text())
    assert len(blocks) == len(re.findall(r"```(sh|python)", page.read_text()))
    for _, language, code in (block for block in blocks if not block[0]):
        if file := re.match(r"# (\w+\.py)\n", code):
            (desk / file[1]).write_text(code)
        elif language == "python":
            exec(compile(code, str(page), "exec"), {"__name__": "manual"})
        else:
            lines = code.replace("\\\n", " ").splitlines()
            for program, *arguments in filter(None, (shlex.split(line, comments=True) for line in lines)):
                assert program == "vidjax"
                command(
                    *arguments,
                    *(f"--config.{name}={value}" for name, value in SHORT.items() if arguments[0] == "train"),
                )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / target).exists()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in (page.parent / target).read_text().lower()
