import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from tests.support import assert_close
from vidjax.augment import Augment, randaugment
from vidjax.augment.flip import NO_MIRROR, mirrored_columns

KEY = jax.random.key(0)
FRAME = np.random.default_rng(0).triangular(10, 90, 230, (40, 48, 3)).astype(np.uint8)
SIDES = (("left", "right"),)


def batch(size=32, num_classes=2):
    """Still clips, all alike, with the classes in turn."""
    return jnp.broadcast_to(FRAME / np.float32(255), (size, 3, *FRAME.shape)), jnp.eye(num_classes)[
        np.arange(size) % num_classes
    ]


def apply(operation, clip, level):
    """One of RandAugment's operations on a clip [T, H, W, 3] of whole numbers."""
    run = jax.jit(lambda planes: randaugment.apply_operation([operation], jnp.array(0), planes, level, KEY))
    planes = run(np.moveaxis(np.uint8(clip), -1, 0))
    return np.moveaxis(np.float32(planes), 0, -1)


@pytest.mark.parametrize(
    ("operation", "reference", "tolerance"),
    [
        (randaugment.auto_contrast, ImageOps.autocontrast, 1),  # Pillow rounds in floating point.
        (randaugment.equalise, ImageOps.equalize, 0),
        (randaugment.invert, ImageOps.invert, 0),
        (randaugment.posterise, lambda image: ImageOps.posterize(image, 2), 0),
        (randaugment.solarise, lambda image: ImageOps.solarize(image, 179), 0),
        (randaugment.solarise_add, lambda image: image.point(lambda value: value + 77 * (value < 128)), 0),
        (randaugment.colour, lambda image: ImageEnhance.Color(image).enhance(1.36), 1),
        (randaugment.contrast, lambda image: ImageEnhance.Contrast(image).enhance(1.36), 1),
        (randaugment.brightness, lambda image: ImageEnhance.Brightness(image).enhance(1.36), 1),
        (randaugment.sharpness, lambda image: ImageEnhance.Sharpness(image).enhance(1.36), 1),
    ],
)
def test_randaugment_operations_match_pillow(operation, reference, tolerance):
    result = apply(operation, FRAME[None], 0.7)[0]
    assert_close(result, np.float32(reference(Image.fromarray(FRAME))), tolerance)


def test_cutout_greys_one_square_through_the_clip():
    changed = apply(randaugment.cutout, np.zeros((2, 224, 224, 3)), 0.5) == 128
    assert np.array_equal(changed[0], changed[1])
    assert 20 * 20 <= changed[0, ..., 0].sum() <= 40 * 40


@pytest.mark.parametrize(
    "setting",
    [
        {"flip": True},
        {"colour_jitter": 0.8},
        {"greyscale": 0.5},
        {"randaugment_operations": 2, "randaugment_magnitude": 20},
    ],
)
def test_a_still_clip_stays_still_and_clips_draw_apart(setting):
    clips, targets = jax.jit(Augment(class_names="ab", **setting))(KEY, *batch())
    assert_close(clips[:, 0], clips[:, 2], 1e-6)
    assert 0 <= clips.min() <= clips.max() <= 1
    assert len(np.unique(clips[:, 0, 3, 5, 0])) > 1
    assert np.array_equal(targets, batch()[1])


def test_nothing_is_on_by_default():
    assert np.array_equal(Augment(class_names="ab")(KEY, *batch())[0], batch()[0])


def test_a_flip_swaps_direction_classes_and_spares_one_without_a_mirror():
    names = ["Pushing from left to right", "Pushing from right to left", "Standing upright", "Turning left"]
    clips, targets = batch(64, 4)
    new_clips, new_targets = Augment(class_names=names, flip=True, flip_swaps=SIDES)(KEY, clips, targets)
    flipped, labels = np.array(new_clips != clips).any(axis=(1, 2, 3, 4)), np.arange(64) % 4
    assert np.array_equal(new_clips[flipped], clips[flipped][..., ::-1, :])
    assert np.array_equal(new_targets, np.eye(4)[np.where(flipped, np.array([1, 0, 2, 3])[labels], labels)])
    assert set(labels[flipped]) == {0, 1, 2}


def test_mirrored_names_in_any_spelling():
    names = ["TurnLeft", "turn_right", "086", "87", "go left", "leftovers"]
    assert mirrored_columns(names, (*SIDES, ("86", "87"))).tolist() == [1, 0, 3, 2, NO_MIRROR, 5]


def test_flips_stop_when_the_direction_classes_cannot_be_found(caplog):
    clips, _ = Augment(class_names=["gauche", "droite"], flip=True, flip_swaps=SIDES)(KEY, *batch())
    assert np.array_equal(clips, batch()[0])
    assert "Flips are off" in caplog.text


def test_mixup_blends_clips_and_targets_alike():
    clips = jnp.broadcast_to(jnp.array([0.0, 1.0]).reshape(2, 1, 1, 1, 1), (2, 2, 4, 4, 3))
    mixed, targets = Augment(class_names="ab", mixup_alpha=2.0)(KEY, clips, jnp.eye(2))
    assert 0 < targets[0, 0] < 1
    assert_close(mixed[:, 0, 0, 0, 0], targets[:, 1], 1e-6)
    assert_close(targets.sum(-1), 1, 1e-6)


def test_geometric_operations_move_every_frame_alike_and_fill_with_grey():
    clip = jnp.float32(np.stack([FRAME[:, :40]] * 2))
    rotate, _, shear_horizontally, _, translate_horizontally = randaugment.GEOMETRIC_OPERATIONS
    turned = apply(rotate, clip, 3.0)
    shifted = apply(translate_horizontally, clip, 0.56)
    assert any(np.array_equal(turned, np.rot90(clip, turns, (1, 2))) for turns in (1, 3))
    grey = np.full((2, 40, 10, 3), 128)
    assert any(
        np.array_equal(shifted, np.concatenate(parts, 2))
        for parts in ([clip[:, :, 10:], grey], [grey, clip[:, :, :30]])
    )
    sheared = apply(shear_horizontally, clip[:, :39], 1.0)
    assert np.array_equal(sheared[:, 19], clip[:, 19])
    assert any(np.array_equal(sheared[:, 29, 3:-3], clip[:, 29, start : start + 34]) for start in (0, 6))


def test_cutmix_pastes_one_box_through_the_clip_and_mixes_labels_by_its_area():
    clips = jnp.broadcast_to(jnp.arange(2.0).reshape(2, 1, 1, 1, 1), (2, 3, 20, 30, 3))
    mix = jax.vmap(lambda key: Augment(class_names="ab", cutmix_alpha=1.0)(key, clips, jnp.eye(2)))
    mixed, targets = map(np.asarray, jax.jit(mix)(jax.random.split(KEY, 50)))
    assert set(np.unique(mixed)) == {0, 1}
    assert np.all(mixed == mixed[:, :, :1])
    assert_close(targets[..., 1], mixed.mean((2, 3, 4, 5)), 1e-6)
    assert_close(targets.sum(-1), 1, 1e-6)
    assert targets[:, 0, 1].std() > 0.1


def test_a_batch_gets_mixup_or_cutmix_at_even_odds():
    pictures = jnp.broadcast_to(jnp.arange(2.0).reshape(2, 1, 1, 1), (2, 8, 8, 3))
    mix = jax.vmap(
        lambda key: Augment(class_names="ab", cutmix_alpha=1.0, mixup_alpha=0.8)(key, pictures, jnp.eye(2))[0]
    )
    mixed = jax.jit(mix)(jax.random.split(KEY, 400))
    assert np.isin(mixed, (0, 1)).all((1, 2, 3, 4)).mean() == pytest.approx(0.5, abs=0.07)


def test_erasing_fills_the_same_box_of_every_frame():
    clips, targets = batch(200)
    changed = np.asarray(
        jax.jit(Augment(class_names="ab", erasing=0.25))(KEY, clips, targets)[0] != clips
    ).any(-1)
    assert np.all(changed == changed[:, :1])
    areas = changed.mean((1, 2, 3))
    assert np.mean(areas > 0) == pytest.approx(0.25, abs=0.07)
    assert 0.015 < areas[areas > 0].min() < areas.max() < 0.36


def test_increasing_operations_grow_with_the_magnitude():
    def change(level):
        clip = jnp.float32(FRAME)[None]
        return np.array(
            [
                np.abs(apply(operation, clip, level) - clip).mean()
                for operation in randaugment.INCREASING_OPERATIONS[3:]
            ]
        )

    assert np.all(change(0.9) > change(0.2))
    clips, targets = batch(64)
    augment = Augment(
        class_names="ab", randaugment_operations=1, randaugment_increasing=True, randaugment_geometric=True
    )
    changes = np.abs(jax.jit(augment)(KEY, clips, targets)[0] - clips)
    assert np.all(changes == changes[:, :1])
    assert np.mean(changes.max((1, 2, 3, 4)) > 1e-3) == pytest.approx(0.5, abs=0.15)
