from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence

from tests.test_report import Page, decode
from vidjax.checkpoints.run import Run
from vidjax.data import Example, ImagesWithMasks, VideoClips
from vidjax.data.masks import IGNORED, Masked
from vidjax.data.synthetic import write_video
from vidjax.errors import MediaError
from vidjax.evaluation.findings import Findings
from vidjax.evaluation.intervals import jackknife_interval
from vidjax.evaluation.results import Evaluation, evaluate
from vidjax.evaluation.thumbnails import Thumbnails, thumbnail
from vidjax.report.page import render
from vidjax.tasks import Classification, Segmentation

RUN = Run(Path(__file__).parent / "stored" / "version_2" / "run")  # For pages about other findings.


def test_the_jackknife_of_a_mean_is_students_interval():
    values = np.random.default_rng(0).normal(size=10)
    radius = 2.262157 * values.std(ddof=1) / 10**0.5
    assert jackknife_interval(np.mean, values) == pytest.approx(values.mean() + np.array([-radius, radius]))
    assert jackknife_interval(np.mean, values[:4]) is None
    assert jackknife_interval(np.mean, np.ones(50)) is None


def test_the_jackknife_covers_the_true_error_19_times_in_20():
    errors = np.abs(np.random.default_rng(0).normal(size=(400, 110)))
    intervals = [jackknife_interval(np.mean, row) for row in errors]
    coverage = np.mean([low < (2 / np.pi) ** 0.5 < high for low, high in intervals])
    assert 0.92 < coverage < 0.98


@pytest.mark.parametrize(("start", "end", "shown"), [(None, None, (3.5, 6.5)), (7.0, 8.0, (7.0, 8.0))])
def test_a_loop_plays_the_middle_of_the_example_at_its_own_speed(tmp_path, start, end, shown):
    frames = np.zeros((125, 16, 160, 3), np.uint8)  # 10 s, in which a line moves by 12.5 pixels a second.
    frames[np.arange(125), :, np.arange(125)] = 255
    write_video(tmp_path / "a.mp4", frames.repeat(2, axis=0), fps=25)
    loop = decode(thumbnail(Example(str(tmp_path / "a.mp4"), start=start, end=end), VideoClips()))
    times = []
    milliseconds = 0
    for frame in ImageSequence.Iterator(loop):
        times.append(np.mean(frame.convert("L"), axis=0).argmax() / 12.5)
        milliseconds += frame.info["duration"]
    assert loop.size == (160, 16)
    assert (times[0], times[-1]) == pytest.approx(shown, abs=0.2)
    assert milliseconds == 1000 * (shown[1] - shown[0])


def test_a_mistake_whose_file_has_gone_is_still_listed(tmp_path):
    examples = [Example(str(tmp_path / "gone.mp4"), ("a",), start=1.5, end=3.0)]
    metrics = {"top1": 0.0, "num_examples": 1}
    result = Evaluation(Classification(class_names="ab"), examples, np.array([[0.0, 1.0]]), [], metrics)
    page = Page(render([RUN], [Findings.of(result, Thumbnails(VideoClips()), "test")]))
    assert "no image" in page.text
    assert "gone.mp4 from 1.5 s to 3 s" in " ".join(page.text.split())


def test_the_worst_images_keep_their_true_and_predicted_masks(tmp_path):
    """Image i has i wrong columns. The data numbers its classes differently from the model."""
    task = Segmentation(class_names=("void", "road", "sky"))
    examples = []
    for index in range(17):
        mask = np.zeros((8, 20), np.uint8)  # Sky.
        mask[0] = 2
        if index == 16:
            mask[:] = IGNORED
        Image.fromarray(mask).save(tmp_path / f"{index}_mask.png")
        Image.new("RGB", (20, 8)).save(tmp_path / f"{index}.png")
        storage = Masked(str(tmp_path / f"{index}_mask.png"), ("sky", "road", "void"))
        examples.append(Example(str(tmp_path / f"{index}.png"), storage=storage))

    def scorer(weights, examples, each_batch):
        for index in range(len(examples)):
            logits = np.zeros((1, 8, 20, 2), np.float32)
            logits[..., 1] = np.where(np.arange(20) < index, -1, 1)
            yield index, MediaError("broken") if index == 9 else logits

    result = evaluate(scorer, {}, task, examples)
    findings = Findings.of(result, Thumbnails(ImagesWithMasks()), "test")
    worst = [15, 14, 13, 12, 11, 10, 8, 7, 6, 5, 4, 3]
    for index, mistake in zip(worst, findings.mistakes, strict=True):
        assert mistake["path"] == examples[index].path
        assert np.asarray(decode(mistake["predicted_mask"]))[4].tolist() == [1] * index + [2] * (20 - index)
        assert np.asarray(decode(mistake["true_mask"]))[:, 0].tolist() == [IGNORED] + [2] * 7
    sky = decode(findings.mistakes[0]["true_mask"]).convert("RGB").getpixel((0, 4))
    assert list(findings.mask_legend) == ["road", "sky"]
    assert findings.mask_legend["sky"] == "#" + bytes(sky).hex()
    low, high = findings.metrics["miou_interval"]
    assert 0 < low < findings.metrics["miou"] < high < 1
    page = Page(render([RUN], [findings]))
    assert page.attributes("alt") == ["image", "true mask", "predicted mask"] * 12
