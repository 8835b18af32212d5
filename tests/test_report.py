import base64
import html.parser
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import vidjax
from tests.support import flags
from vidjax.checkpoints.run import Run
from vidjax.config import read_config_file, shipped_configs
from vidjax.evaluation.findings import Findings
from vidjax.report.page import render

HOSTILE = '<img src=x onerror=alert(1)> & "$x^$" {{ 7 * 7 }}'


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def attributes(self, name):
        return [attributes[name] for _, attributes in self.tags if name in attributes]


def decode(text):
    return Image.open(io.BytesIO(base64.b64decode(text)))


def test_the_stored_findings_are_those_of_the_predictions(trained, videos):
    findings, model = Findings.read(Run(trained).findings_file), vidjax.load(trained)
    results = [(result.path.split("/")[-2], result) for result in model.predict(videos / "val")]
    for label, prediction, count in findings.confusion:
        assert count == sum((name, result.prediction) == (label, prediction) for name, result in results)
    assert sum(count for *_, count in findings.confusion) == 8
    assert np.mean(list(findings.class_scores.values())) == findings.metrics["top1"]
    wrong = sorted(
        (result for name, result in results if name != result.prediction), key=lambda result: -result.score
    )
    assert [mistake["path"] for mistake in findings.mistakes] == [result.path for result in wrong]
    loop = decode(findings.mistakes[0]["thumbnail"])
    assert (loop.size, loop.n_frames, loop.info["loop"]) == ((64, 64), 13, 0)


def test_names_stay_text_and_the_page_loads_nothing(videos, tmp_path, command):
    for split in ("train", "val"):
        shutil.copytree(videos / split / "up", tmp_path / "data" / split / HOSTILE)
        shutil.copytree(videos / split / "up", tmp_path / "data" / split / "same")
    command("train", *flags(num_steps=2), "--data", tmp_path / "data", "--workdir", tmp_path / HOSTILE)
    command("report", tmp_path / HOSTILE, "--output", tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text())
    assert page.text.count(HOSTILE) >= 6
    assert not page.attributes("onerror")
    assert not {"script", "link"} & {tag for tag, _ in page.tags}
    assert all(
        target.startswith(("data:image/", "#")) for target in page.attributes("src") + page.attributes("href")
    )


@pytest.mark.slow
def test_a_sweep_is_one_command_that_resumes_and_is_tabulated(videos, tmp_path, command):
    (tmp_path / "mine.py").write_text(
        "from vidjax.config import load_config\n"
        "VARIANTS = {'slow': {'learning_rate': 1e-5}}\n"
        "SWEEPS = {'rates': ['', 'slow seed=3']}\n"
        "def get_config():\n    return load_config('vivit/demo')\n"
    )
    arguments = [
        "train",
        "--config",
        tmp_path / "mine.py",
        *flags(num_steps=2, seed=1)[2:],
        "--data",
        videos,
        "--workdir",
        tmp_path / "runs",
    ]
    assert "Did you mean 'rates'" in command(*arguments, "--sweep", "rate", status=1).err
    command(*arguments, "--sweep", "rates")
    first = (tmp_path / "runs" / "base" / "metrics.jsonl").read_text()
    shutil.rmtree(tmp_path / "runs" / "slow+seed=3")
    command(*arguments, "--sweep", "rates")
    assert (tmp_path / "runs" / "base" / "metrics.jsonl").read_text() == first
    command("report", tmp_path / "runs", "--output", tmp_path / "report.html")
    text = Page((tmp_path / "report.html").read_text()).text
    differences = "".join(text.partition("Config differences")[2].partition("Validation at")[0].split())
    assert differences == "Fieldbaseslow+seed=3seed13learning_rate0.0021e-05base"


def test_400_classes_get_a_labelled_excerpt_and_an_overview(trained):
    cells = [(f"c{index}", f"c{index}", 9) for index in range(400)] + [
        (f"c{index}", f"c{399 - index}", 1 + index % 7) for index in range(200)
    ]
    page = Page(
        render([Run(trained)], [Findings("test", "top1", {"top1": 0.5, "num_examples": 9}, {}, cells, [])])
    )
    assert "of the 20 most confused classes" in page.text
    assert "c6c3937 of 16" in page.text
    (source,) = page.attributes("src")
    opacity = np.asarray(decode(source.partition(",")[2]))[..., 3]
    assert opacity.shape == (400, 400)
    assert np.count_nonzero(opacity) == 600
    assert opacity[6, 393] == round(255 * (7 / 16) ** 0.5)
    assert sum(tag == "td" for tag, _ in page.tags) < 700


def test_other_data_can_be_scored(run_copy, videos, tmp_path, command):
    Run(run_copy).findings_file.unlink()
    output = ["--output", tmp_path / "report.html"]
    command("report", run_copy, *output)
    assert "--data DATA" in Page(output[1].read_text()).text
    command("report", run_copy, "--data", videos, "--split", "test", *output)
    top1 = json.loads(command("evaluate", run_copy, "--data", videos, "--split", "test").out)["top1"]
    assert f"top1 {top1:.1%} on 4 examples" in " ".join(Page(output[1].read_text()).text.split())


def test_thumbnails_past_the_allowance_are_left_out(trained):
    mistake = {"path": "a.mp4", "label": "a", "prediction": "b", "score": 0.5, "thumbnail": "A" * 500_000}
    findings = Findings("test", "top1", {"top1": 0.5, "num_examples": 24}, {}, [], [mistake] * 12)
    source = render([Run(trained)], [findings])
    assert "it has 8 of these 12" in source
    assert len(source) < 4_100_000


def test_stored_runs_of_every_version_share_a_page(tmp_path, command):
    stored = Path(__file__).parent / "stored"
    runs = [
        stored / "version_1" / "run",
        stored / "version_1" / "run_from_model",
        stored / "version_2" / "run",
    ]
    command("report", *runs, "--output", tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text())
    assert page.text.count("4.6% to 69.9%") >= 2  # 1 of 4.
    assert [source[:26] for source in page.attributes("src")] == ["data:image/jpeg;base64,/9j"] * 3


@pytest.mark.parametrize(("num_rows", "message"), [(0, "Nothing has been logged"), (3, "3 of 12 steps")])
def test_an_unfinished_run_with_no_validation(run_copy, num_rows, message):
    run = Run(run_copy)
    run.metrics_file.write_text("".join(json.dumps(row) + "\n" for row in run.metrics()[:num_rows]))
    text = Page(render([run], [None])).text
    assert all(part in text for part in (message, "unfinished", "not scored"))


@pytest.mark.parametrize("columns", [80, 200])
def test_configs_keeps_names_apart_from_descriptions(command, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    entries = command("configs").out.split("\n\n")
    for name, entry in zip(shipped_configs(), entries, strict=True):
        file = read_config_file(name)
        names = [f":{variant}" for variant in file.get("VARIANTS", {})] + list(file.get("SWEEPS", {}))
        assert set(names) <= set(entry.split())
        assert all(len(line) <= columns or len(line.split()) <= 2 for line in entry.splitlines())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere/at/all"], "does not exist"),
        (["."], "neither a run"),
        ([".", "--output", "a.csv"], ".html file"),
    ],
)
def test_mistakes(arguments, message, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert message in command("report", *arguments, status=1).err
