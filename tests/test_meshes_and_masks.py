import numpy as np
import pytest
from PIL import Image

from vidjax import UserError
from vidjax.data import MediaError
from vidjax.data.media.off_files import read_off
from vidjax.data.media.point_files import read_points
from vidjax.data.sources import open_dataset

CORNERS = "0 0 0\n2 0 0\n2 1 0\n1 2 0\n0 1 0\n0 0 1\n2 0 1\n"
FACES = "4 0 1 6 5\n3 0 5 4 255 0 0\n5 0 1 2 3 4\n"  # Areas of 2, 0.5 and 3, in y = 0, x = 0 and z = 0.


@pytest.mark.parametrize(
    "header", ["OFF\n7 3 0\n", "OFF7 3 0\n", "\ufeff# OFF by hand\r\nCOFF\r\n\r\n7 3\r\n"]
)
def test_mixed_polygons_are_sampled_by_area(tmp_path, header):
    (tmp_path / "a.off").write_text(header + CORNERS + FACES)
    points = read_points(str(tmp_path / "a.off"))
    np.testing.assert_allclose((points == 0).mean(axis=0), np.array([0.5, 2, 3]) / 5.5, atol=0.02)


@pytest.mark.parametrize("seed", range(20))
def test_a_concave_polygon_keeps_its_area(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(4, 12)
    radii = rng.uniform(0.1, 1, count)
    angles = 2 * np.pi * np.arange(count) / count
    star = np.stack([radii * np.cos(angles), radii * np.sin(angles), np.zeros(count)], axis=1)
    turned = star @ np.linalg.qr(rng.normal(size=(3, 3)))[0]
    rows = [" ".join(map(str, row)) for row in (*turned.tolist(), [count, *range(count)])]
    vertices, triangles = read_off("\n".join([f"OFF\n{count} 1 0", *rows]))
    a, b, c = vertices[triangles.T]
    area = np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2
    assert area == pytest.approx((radii * np.roll(radii, 1)).sum() * np.sin(angles[1]) / 2)


@pytest.mark.parametrize(
    ("faces", "message"), [("3 0 1 2\n", "cut short"), (FACES.replace("6", "7"), "face 1 does not list 4")]
)
def test_a_faulty_mesh_is_named(tmp_path, faces, message):
    (tmp_path / "a.off").write_text("OFF\n7 3 0\n" + CORNERS + faces)
    with pytest.raises(MediaError, match=f"a.off.*{message}"):
        read_points(str(tmp_path / "a.off"))


def half_white():
    """[6, 16, 16]."""
    masks = np.zeros((6, 16, 16), np.uint8)
    masks[:, 8:] = 255
    return masks


def read_back(root, masks, classes=None):
    for folder in ("images", "masks"):
        (root / folder).mkdir()
        for number, mask in enumerate(masks):
            Image.fromarray(mask).save(root / folder / f"{number}.png")
    if classes:
        (root / "classes.txt").write_text(classes)
    data = open_dataset(root, "masked_image")
    return data.class_names, np.stack([example.storage.mask(example.path) for example in data.splits["all"]])


@pytest.mark.parametrize(("row", "stray"), [(0, 1), (0, 7), (15, 254)])
@pytest.mark.parametrize("classes", [None, "background\nforeground\n", "0 background\n255 foreground\n"])
def test_a_stray_value_leaves_black_and_white_masks_two_classes(tmp_path, caplog, row, stray, classes):
    masks = half_white()
    masks[3, row, 0] = stray
    names, found = read_back(tmp_path, masks, classes)
    assert names == ("background", "foreground")
    np.testing.assert_array_equal(found, half_white() // 255)
    assert "masks/3.png" in caplog.text


@pytest.mark.parametrize("classes", [None, "background\nroad\n"])
def test_one_mask_of_zeros_and_ones_among_white_ones_is_named(tmp_path, classes):
    masks = half_white()
    masks[3] //= 255
    with pytest.raises(UserError, match=r"masks/3.png holds 1, so 255 could be"):
        read_back(tmp_path, masks, classes)


def test_a_small_class_that_is_named_leaves_255_ignored(tmp_path):
    masks = half_white()
    masks[:, 0, 0] = 1
    np.testing.assert_array_equal(read_back(tmp_path, masks, "background\nlesion\n")[1], masks)
