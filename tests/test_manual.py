"""The manual's commands and snippets, in one folder and in this process, with every training made small.

A block that starts with `# name.py` is that file. The tutorial has its own test, which changes nothing.
"""

import copy
import re
import shutil
import sys
import wave

import numpy as np
import pytest
from ml_collections import ConfigDict
from PIL import Image

from benchmarks.s3_server import BUCKET
from tests.manual import PAGES, ROOT, TUTORIAL, blocks_to_run, commands_in, commands_of, docstring_of
from tests.test_every_config import write_video_with_sound
from vidjax.config import shipped_configs
from vidjax.training import loop
from vidjax.workflows import sweeps

# The pages share these sizes, and so most of their compilations.
SHORT = {"num_steps": 2, "batch_size": 4}
SMALL_INPUTS = {"num_frames": 4, "crop_size": 32, "num_clips": 2, "num_crops": 1}
SMALL_BACKBONES = {
    "MorphMLP": {"depths": (1, 1, 1, 1), "widths": (8, 8, 8, 8), "chunk_lengths": (2, 4, 4, 2)},
    "Perceiver": {"num_cross_attends": 1, "num_towers": 1},
    "R3D": {"stem_width": 2},
}
# Runs that a page takes as given. They are made on demand, so that any page can be tested alone.
EARLIER_RUNS = {
    "runs/a": "vidjax train --config vivit/finetune --data my_videos --workdir runs/a",
    "runs/pretrain": "vidjax train --config cvrl/pretrain_small --data footage --workdir runs/pretrain",
}
PAGES_WITH_CODE = [
    page
    for page in PAGES
    if page != TUTORIAL and any(block.language in ("sh", "python") for block in blocks_to_run(page))
]


def name_of(page):
    return str(page.relative_to(ROOT)).removeprefix("docs/")


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """The files that the manual speaks of."""
    root = tmp_path_factory.mktemp("desk")
    rng = np.random.default_rng(0)

    def path(*parts):
        root.joinpath(*parts).parent.mkdir(parents=True, exist_ok=True)
        return root.joinpath(*parts)

    speeds = ["path,speed,angle"]
    for index, split in enumerate(["train"] * 4 + ["val", "val", "test", "test"]):
        label = "ab"[index % 2]
        write_video_with_sound(path("my_videos", split, label, f"{index}.mp4"), rng)
        write_video_with_sound(path("footage", f"{index}.mp4"), rng)
        write_video_with_sound(path("footage_by_subject", label, f"subject{index // 2}.mp4"), rng)
        speeds.append(f"footage/{index}.mp4,{index / 2},{45 - 10 * index}")
        with wave.open(str(path("my_sounds", label, f"{index}.wav")), "wb") as file:
            file.setparams((1, 2, 8000, 0, "NONE", ""))
            file.writeframes(rng.bytes(8000))
        np.save(path("my_shapes", label, f"{index}.npy"), rng.normal(size=(100, 3)))
        pixels = rng.integers(256, size=(48, 64, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(path("my_images", "images", f"{index}.jpg"))
        Image.fromarray(pixels[..., 0] // 100).save(path("my_images", "masks", f"{index}.png"))
    path("speeds.csv").write_text("\n".join(speeds))
    shutil.copytree(root / "my_images", root / "my_pictures")
    shutil.copy(root / "footage" / "0.mp4", root / "clip.mp4")
    shutil.copy(root / "my_images" / "images" / "0.jpg", root / "street.jpg")
    return root


@pytest.fixture(scope="module")
def commands_done():
    """Several pages and docstrings show the same command, which runs once."""
    return set()


def made_small(config):
    config = copy.deepcopy(config)
    config.update(SHORT)
    for name, value in SMALL_INPUTS.items():
        if name in config.inputs and name not in config.inputs._chosen:
            # As if the shipped config said so. A plain assignment would forbid a checkpoint to adjust it.
            ConfigDict.__setitem__(config.inputs, name, value)
    if config.init is None:
        config.backbone.update(SMALL_BACKBONES.get(config.backbone.factory.__name__, {}))
    return config


@pytest.fixture
def run_command(desk, commands_done, command, monkeypatch, request):
    """Runs a command's words at the desk. conftest.py keeps the trackers offline, with no telemetry."""
    monkeypatch.chdir(desk)
    monkeypatch.setattr(sys, "path", list(sys.path))
    train = loop.train

    def train_small(config, *arguments, **options):
        train(made_small(config), *arguments, **options)

    monkeypatch.setattr(loop, "train", train_small)
    monkeypatch.setattr(sweeps, "train", train_small)

    def run(words):
        line = " ".join(words)
        if line in commands_done:
            return
        for url in re.findall(r"\b(?!sqlite)\w+://\S+", line):
            assert url.startswith(f"{BUCKET}/"), f"only the bucket on loopback may be opened, not {url}"
            request.getfixturevalue("s3_server")
        for earlier, its_command in EARLIER_RUNS.items():
            if re.search(rf"(?<!--workdir ){earlier}\b", line) and not (desk / earlier).exists():
                run(its_command.split())
        start = words.index("vidjax")
        with monkeypatch.context() as environment:
            for assignment in words[:start]:
                environment.setenv(*assignment.split("=", 1))
            command(*words[start + 1 :])
        commands_done.add(line)

    return run


@pytest.mark.download
@pytest.mark.parametrize("page", PAGES_WITH_CODE, ids=name_of)
def test_the_page_runs(page, desk, run_command):
    for language, code in blocks_to_run(page):
        if language == "sh":
            for words in commands_in(code):
                run_command(words)
        elif file := re.match(r"# (\w+\.py)\n", code):
            (desk / file[1]).write_text(code)
        elif language == "python":
            exec(compile(code, str(page), "exec"), {"__name__": "manual"})


@pytest.mark.download
def test_the_laptop_configs_commands_run(run_command):
    laptop_configs = [name for name in shipped_configs() if "on a laptop" in docstring_of(name)]
    assert {name.partition("/")[0] for name in laptop_configs} == {"cvrl", "morphmlp", "perceiver", "vivit"}
    for name in laptop_configs:
        for words in commands_of(name):
            run_command(words)


@pytest.mark.parametrize("page", [*PAGES, *sorted(ROOT.glob("*_jax/README.md"))], ids=name_of)
def test_links_lead_somewhere(page):
    """In the repository. `make docs` checks them in the site, with the anchors of generated sections."""
    for target, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / target).exists()
        if anchor:
            text = (page.parent / target).read_text().lower()
            headings = re.findall(r"^#+ (.+)", text, re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
            assert anchor in anchors or "<!-- generated: " in text


def test_the_make_targets_that_the_manual_names_exist():
    targets = re.findall(r"^([\w.-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for page in PAGES:
        for named in re.findall(r"`make ([a-z][\w-]*)", page.read_text()):
            assert named in targets, page
