import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from PIL import Image

import vidjax
from morphmlp_jax import MorphMLP
from tests.support import assert_close, table
from vidjax import UserError
from vidjax.augment import Augment
from vidjax.config import load_config
from vidjax.data import Data, ImagesWithMasks
from vidjax.data.masks import read_mask
from vidjax.data.media import read_video
from vidjax.data.sources import open_dataset
from vidjax.data.synthetic import write_video
from vidjax.model.blueprint import Blueprint
from vidjax.tasks import Segmentation
from vidjax.tasks.segmentation import likeliest
from vidjax.training.loop import train

COLOURS = np.array([[128, 128, 128], [250, 0, 0], [0, 250, 0], [0, 0, 250]], np.uint8)
NAMES = ("void", "red", "green", "blue")


def draw_mask(seed, shape=(3, 4)):
    return np.random.default_rng(seed).integers(4, size=shape, dtype=np.uint8).repeat(20, 0).repeat(20, 1)


def write_pair(picture, mask, values):
    for path, pixels in ((picture, COLOURS[values % 4]), (mask, values)):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    """Each pixel's colour gives away its class. Do not change it."""
    root = tmp_path_factory.mktemp("pictures")
    for seed in range(14):
        folder = root / ("train" if seed < 11 else "val")
        write_pair(
            folder / "images" / f"{seed}.png",
            folder / "masks" / f"{seed}.png",
            draw_mask(seed, (3, 3 + seed % 3)),
        )
    (root / "classes.txt").write_text("\r\n".join(NAMES))
    return root


@pytest.fixture(scope="module")
def segmenter(pictures, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("segmenter")
    sizes = {
        "backbone.depths": (1, 1, 1, 1),
        "backbone.widths": (16,) * 4,
        "task.neck_width": 8,
        "task.head_width": 8,
    }
    overrides = {
        **sizes,
        "inputs.crop_size": 64,
        "inputs.resize_ratio": 1.0,
        "augment": None,
        "num_steps": 80,
        "learning_rate": 1e-2,
    }
    train(load_config("morphmlp/segmentation_small", overrides), pictures, workdir)
    return workdir


def dataset(root, **options):
    return open_dataset(Data(str(root), **options), "masked_image")


def test_miou_is_that_of_one_confusion_matrix_over_the_written_masks(segmenter, pictures, tmp_path, command):
    metrics = json.loads(command("evaluate", segmenter, "--data", pictures, "--output", tmp_path).out)
    lines = command(
        "predict", segmenter, pictures / "val", "--json", "--output", tmp_path / "masks"
    ).out.splitlines()
    confusion = np.zeros((4, 4))
    for result in map(json.loads, lines):
        true, predicted = read_mask(result["path"].replace("images", "masks")), read_mask(result["mask"])
        assert predicted.shape == true.shape == np.asarray(Image.open(result["overlay"])).shape[:2]
        np.add.at(confusion, (true, predicted), 1)
    assert not confusion[:, 0].any()
    confusion = confusion[1:, 1:]
    assert metrics["miou"] == pytest.approx(
        np.mean(confusion.diagonal() / (confusion.sum(0) + confusion.sum(1) - confusion.diagonal()))
    )
    assert metrics["miou"] > 0.8
    assert metrics["num_examples"] == len(lines) == len(table(tmp_path)) == 3


def test_predict_overwrites_nothing_and_a_saved_model_answers_alike(segmenter, pictures, tmp_path, command):
    picture = pictures / "val" / "images" / "12.png"
    for _ in range(2):
        command("predict", segmenter, picture, "--output", tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out").glob("[!.]*")) == [
        "12_2_mask.png",
        "12_2_overlay.png",
        "12_mask.png",
        "12_overlay.png",
    ]
    command(
        "convert",
        "--config",
        "morphmlp/segmentation_small",
        "--config.inputs.crop_size=64",
        "--config.inputs.resize_ratio=1",
        "--source",
        segmenter,
        "--output",
        tmp_path / "saved",
    )
    assert np.array_equal(
        vidjax.load(tmp_path / "saved").predict(picture)[0].mask,
        read_mask(str(tmp_path / "out" / "12_mask.png")),
    )


def test_picture_and_mask_are_cropped_and_flipped_together(pictures):
    inputs, rng = ImagesWithMasks(crop_size=64), np.random.default_rng(0)
    samples = np.stack([inputs.sample(example, rng) for example in dataset(pictures).splits["train"] * 2])
    values, masks = map(
        np.asarray, Augment(class_names=NAMES, flip=True)(jax.random.key(0), *inputs.unpack(samples, None))
    )
    assert 0 < np.mean(masks == 255) < 0.5
    assert 4 < (masks != samples[..., 3]).any((1, 2)).sum() < 18
    seen = np.abs(values[..., None, :] * 255 - COLOURS).sum(-1).argmin(-1)
    assert np.mean(seen == np.where(masks == 255, 0, masks)) > 0.95  # Edges are blended in the picture.
    with pytest.raises(UserError, match="no longer fit"):
        Augment(class_names=NAMES, cutmix_alpha=1)(jax.random.key(0), values, masks)


def test_windows_cover_the_picture_and_join_into_it(pictures):
    inputs, example = ImagesWithMasks(crop_size=64, resize_ratio=1.5), dataset(pictures).splits["val"][0]
    views = inputs.views(example)
    whole = ImagesWithMasks(crop_size=(96, 160)).views(example)
    assert (len(views), len(whole)) == (8, 1)
    assert_close(inputs.join_views(example, views[:, ::4, ::4].astype("f")), whole[:, ::4, ::4], 1e-4)


def test_ignored_pixels_add_nothing_to_the_loss():
    logits = jnp.log(jnp.array([[[[0.5, 0.25, 0.25]]]]))
    loss, metrics = Segmentation(class_names=NAMES).loss(
        lambda *_, key: logits, None, jnp.array([[[0, 1], [2, 255]]]), None
    )
    assert_close([loss, metrics["accuracy"]], [(np.log(2) + np.log(4)) / 4, 0.5], 1e-6)


def test_scoring_resizes_logits_as_training_does():
    logits = np.random.default_rng(0).normal(size=(6, 7, 5)).astype("f")
    assert np.array_equal(
        likeliest(logits, (23, 31)), jax.image.resize(logits, (23, 31, 5), "bilinear").argmax(-1)
    )


def test_semantic_fpn_has_mmsegmentations_size():
    task = Segmentation(class_names=Segmentation.numbered_classes(150))
    plan = Blueprint(lambda rngs: task.build_model(MorphMLP(input_shape=(512, 512, 3), rngs=rngs), rngs))
    assert (
        sum(
            plan.shapes[name].size
            for name in plan.parameter_names
            if not name.startswith(("backbone", "norms"))
        )
        == 4_391_574
    )
    assert nnx.eval_shape(
        lambda weights: plan.assemble(weights)(jnp.zeros((1, 512, 512, 3))), plan.shapes
    ).shape == (1, 128, 128, 150)


@pytest.mark.parametrize("form", ["P", "RGB", "RGBA", "LA", "I;16", "optimised"])
def test_a_mask_reads_alike_however_it_was_saved(form, tmp_path):
    values = draw_mask(0) * 2 + 1
    picture = Image.fromarray(values.astype(np.uint16) if form == "I;16" else values)
    if form == "P":
        picture.putpalette(np.random.default_rng(0).integers(256, size=24).tolist())
    elif form == "optimised":
        picture = Image.fromarray(values // 2)
        picture.putpalette(np.repeat([1, 3, 5, 7], 3).tolist())
    elif form != "I;16":
        picture = picture.convert(form)
    picture.save(tmp_path / "mask.png")
    assert np.array_equal(read_mask(str(tmp_path / "mask.png")), values)


def test_ade20k_ignores_zero(tmp_path):
    for split, name in (("training", "ADE_train_00000001"), ("validation", "ADE_val_00000001")):
        write_pair(
            tmp_path / "images" / split / f"{name}.jpg",
            tmp_path / "annotations" / split / f"{name}.png",
            draw_mask(0),
        )
    assert len(Segmentation(class_names=dataset(tmp_path).class_names).output_names) == 150
    rows = [
        "Idx\tRatio\tTrain\tVal\tName",
        "1\t0.1576\t11664\t1172\twall",
        "2\t0.1072\t6046\t612\tbuilding, edifice",
        "3\t0.08\t8\t7\tsky",
    ]
    (tmp_path / "objectInfo150.txt").write_text("\n".join(rows))
    data = dataset(tmp_path)
    assert (list(data.splits), data.class_names) == (
        ["train", "val"],
        ("unlabelled", "wall", "building, edifice", "sky"),
    )


def test_black_and_white_masks_are_two_classes(tmp_path):
    for seed in range(5):
        write_pair(
            tmp_path / "imgs" / f"{seed}.jpg",
            tmp_path / "masks" / f"{seed}_mask.png",
            draw_mask(seed) // 2 * 255,
        )
    data = dataset(tmp_path)
    (example,) = data.train_and_validation()[1]
    assert (data.class_names, set(np.unique(example.storage.mask(example.path)))) == (
        ("background", "foreground"),
        {0, 1},
    )


@pytest.mark.parametrize(
    ("pixels", "message"),
    [
        (np.zeros((30, 30), np.uint8), "3.png is 30x30, but .*3.png is 60x60"),
        (np.full((60, 60), 9, np.uint8), "3.png holds the values 9, but the classes run from 0 to 3"),
        (COLOURS[draw_mask(0, (3, 3))], "3.png is in colour"),
        (None, "no mask of the same name: .*3.png"),
    ],
)
def test_a_wrong_mask_stops_before_training(pictures, tmp_path, pixels, message):
    mask = shutil.copytree(pictures, tmp_path / "data") / "train" / "masks" / "3.png"
    mask.unlink() if pixels is None else Image.fromarray(pixels).save(mask)
    with pytest.raises(UserError, match=message):
        train(load_config("morphmlp/segmentation_small"), tmp_path / "data", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_check_counts_the_pictures_that_hold_each_class(pictures, command):
    counts = {
        line.split()[0]: line.split()[1:] for line in command("check", pictures).out.splitlines() if line
    }
    assert counts["red"][0] == str(sum(1 in draw_mask(seed, (3, 3 + seed % 3)) for seed in range(11)))


def test_a_video_gets_a_mask_for_each_frame(segmenter, tmp_path, command, monkeypatch):
    monkeypatch.setattr(
        "vidjax.inference.video_frames._MAX_DECODED_BYTES", 2 * 60 * 80 * 3
    )  # Two frames at a time.
    clip = tmp_path / "footage" / "clip.mp4"
    write_video(clip, COLOURS[np.stack([draw_mask(seed) for seed in range(5)])])
    frames = read_video(clip)
    model = vidjax.load(segmenter)
    expected = [result.mask for result in model.predict(list(frames))]
    assert len({mask.tobytes() for mask in expected}) == 5
    results = model.predict(clip)
    assert [result.frame for result in results] == list(range(5))
    assert np.array_equal([result.mask for result in results], expected)
    assert [result.image.base.shape[0] for result in model.predict_each(clip)] == [2, 2, 2, 2, 1]

    (clip.parent / "cut.mp4").write_bytes(clip.read_bytes()[:200])
    output = command("predict", segmenter, clip.parent, "--json", "--output", tmp_path / "out", status=1)
    assert "cut.mp4" in output.err
    rows = list(map(json.loads, output.out.splitlines()))
    assert [row["mask"] for row in rows] == [
        str(tmp_path / f"out/clip_{frame:06}_mask.png") for frame in range(5)
    ]
    assert np.array_equal([read_mask(row["mask"]) for row in rows], expected)
    blend = (frames[4] / 2 + np.asarray(Image.open(rows[4]["mask"]).convert("RGB")) / 2)[
        40:
    ]  # Below the legend.
    assert_close(np.asarray(Image.open(rows[4]["overlay"]))[40:], blend, 1)
