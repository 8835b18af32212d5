import json
import shutil

import jax
import numpy as np
import pytest

import vidjax
from tests.support import TINY, final_weights, table, train
from tests.test_report import Page
from vidjax import UserError
from vidjax.checkpoints.run import Run
from vidjax.config import bind, load_config
from vidjax.data import Data
from vidjax.data.sources import open_dataset
from vidjax.evaluation.findings import Findings
from vidjax.tasks import Classification, Regression
from vidjax.training.experiment import Experiment
from vidjax.training.job import prepare
from vidjax.workflows import preview

COLUMNS = "far,signed,fixed"
AUGMENTED = {"task": bind(Regression), "augment.flip": True, "augment.mixup_alpha": 0.2}


@pytest.fixture(scope="module")
def data(videos, tmp_path_factory):
    """A column far from zero, one of either sign, and a constant one."""
    file = tmp_path_factory.mktemp("numbers") / "table.csv"
    paths = sorted((videos / "train").rglob("*.mp4"))
    rows = [f"{path},{5000 + 10 * index},{(index % 5 - 2) / 100},0.1\n" for index, path in enumerate(paths)]
    file.write_text(f"path,{COLUMNS}\n{''.join(rows)}")
    return Data(str(file), label_column=COLUMNS)


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("runs") / "regression"
    train(data, workdir, **AUGMENTED, eval_every=4, backbone__depth=1)
    return workdir


def flags(data):
    return [data.location, "--data-label-column", COLUMNS]


def test_metrics():
    task = Regression(class_names=["a", "b", "fixed"])
    targets = np.array([[1, 0, 5], [2, 0, 5], [3, 1, 5], [4, -1, 5]], np.float32)
    outputs = np.array([[1, 0, 5], [3, 0, 5], [2, 0, 5], [8, 0, 5]], np.float32)
    expected = {"mae": 8 / 12, "rmse": (20 / 12) ** 0.5, "spearman": 0.4}
    expected |= {"mae/a": 1.5, "rmse/a": 4.5**0.5, "spearman/a": 0.8}
    expected |= {"mae/b": 0.5, "rmse/b": 0.5**0.5, "spearman/b": 0, "mae/fixed": 0, "rmse/fixed": 0}
    assert task.metrics(outputs, targets) == pytest.approx(expected)
    assert task.score({"mae": 1}) > task.score({"mae": 2})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"balanced_sampling": True}, "balanced_sampling needs"),
        ({"class_weights": "balanced"}, "Regression cannot work out class_weights"),
        ({"class_weights": (("far", 2.0),)}, "Regression takes no class_weights"),
        ({"augment.flip_swaps": (("far", "signed"),)}, "augment.flip_swaps"),
        ({"task": bind(Classification)}, "Use the task Regression"),
    ],
)
def test_what_needs_classes_is_refused(data, tmp_path, fields, message):
    experiment = Experiment.from_config(load_config("vivit/demo", TINY | AUGMENTED | fields))
    with pytest.raises(UserError, match=message):
        prepare(experiment, data, Run(tmp_path / "run"))


@pytest.mark.slow
def test_the_model_stores_the_statistics_of_its_training_examples(run, data):
    examples, held_out = open_dataset(data, "video").train_and_validation()
    assert len(held_out) == 5
    numbers = np.array([[number for _, number in example.values] for example in examples])
    weights = final_weights(run)
    np.testing.assert_allclose(weights["targets/mean"], numbers.mean(axis=0), rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(weights["targets/std"], numbers.std(axis=0), rtol=1e-6, atol=1e-9)
    assert np.abs(weights["head/kernel"]).max(axis=0).astype(bool).tolist() == [True, True, False]


@pytest.mark.slow
def test_every_way_to_predict_gives_the_datas_units(run, data, tmp_path, command):
    metrics = json.loads(command("evaluate", run, "--data", *flags(data), "--output", tmp_path).out)
    rows = table(tmp_path)
    assert metrics["mae/far"] == pytest.approx(np.mean([abs(float(row["error_far"])) for row in rows]), 1e-4)
    assert {float(row["label_signed"]) for row in rows} <= {-0.02, -0.01, 0, 0.01, 0.02}
    path = rows[0]["path"]
    expected = {name: float(rows[0][f"prediction_{name}"]) for name in COLUMNS.split(",")}
    assert 5000 < expected["far"] < 5230
    assert abs(expected["signed"]) < 0.02
    assert expected["fixed"] == 0.1
    assert json.loads(command("predict", run, path, "--json").out) == {"path": path, "values": expected}

    vidjax.load(run).save(tmp_path / "saved")
    model = vidjax.load(tmp_path / "saved")
    assert model.predict(path)[0].values == expected
    model.export(tmp_path / "model.stablehlo")
    program = jax.export.deserialize(bytearray((tmp_path / "model.stablehlo").read_bytes()))
    views = model.description.inputs.views(vidjax.data.Example(path))
    np.testing.assert_allclose(
        program.call(views).mean(axis=0), list(expected.values()), rtol=1e-6, atol=1e-7
    )


@pytest.mark.slow
def test_the_best_checkpoint_has_the_lowest_error(run):
    errors = {row["step"]: row["val_mae"] for row in Run(run).metrics() if "val_mae" in row}
    assert len(set(errors.values())) == 3
    assert vidjax.load(run, checkpoint="best").description.progress.step == min(errors, key=errors.get)


@pytest.mark.slow
def test_the_report_plots_each_column(run, tmp_path, command):
    findings = Findings.read(Run(run).findings_file)
    true, predicted = np.transpose(findings.scatter["far"])
    assert np.abs(true - predicted).mean() == pytest.approx(findings.metrics["mae/far"])
    command("report", run, "--output", tmp_path / "report.html")
    page = Page((tmp_path / "report.html").read_text())
    assert f"mae {findings.metrics['mae']:.5g} on 5 examples" in " ".join(page.text.split())
    shown = page.text.partition("vidjax report\n")[2].rpartition("Config")[0]
    scores, _, rest = shown.partition("Other logged values")  # The wait for input is a percentage.
    assert "%" not in scores.replace("95% interval", "")
    assert "%" not in rest.split("Results", 1)[1]
    low, high = findings.metrics["mae_interval"]
    assert f"95% interval {low:.5g} to {high:.5g}" in shown
    assert sum(text.startswith("predicted against true") for text in page.attributes("aria-label")) == 3


@pytest.mark.slow
def test_resuming_refuses_other_numbers(run, data, tmp_path):
    text = vidjax.storage.as_path(data.location).read_text()
    (tmp_path / "table.csv").write_text(text.replace(",5010,", ",5011,"))
    copy = shutil.copytree(run, tmp_path / "run")
    with pytest.raises(UserError, match="other content or labels"):
        train(Data(str(tmp_path / "table.csv"), label_column=COLUMNS), copy, **AUGMENTED, backbone__depth=1)


@pytest.mark.slow
def test_check_prepare_and_preview(data, tmp_path, command, monkeypatch):
    printed = command("check", *flags(data), "--quick").out
    assert "far: 5000 to 5230, mean 5115" in printed
    assert "fixed is always 0.1" in printed

    command("prepare", *flags(data), tmp_path / "prepared", "--workers", 1)
    prepared = open_dataset(Data(str(tmp_path / "prepared"), label_column="signed,far"), "video")
    original = open_dataset(data, "video", ("signed", "far"))
    assert [each.values for each in prepared.training_examples] == [
        each.values for each in original.training_examples
    ]

    captions = []
    strips = preview.drawing.strips
    monkeypatch.setattr(preview.drawing, "strips", lambda *parts: captions.extend(parts[1]) or strips(*parts))
    config = load_config("vivit/demo", TINY | {"task": bind(Regression), "augment.flip": True})
    preview.preview(config, data, str(tmp_path / "preview.png"), split="train", step=1, count=8)
    examples = open_dataset(data, "video").training_examples
    true = {
        "far={:g}, signed={:g}, fixed={:g}  ({})".format(*dict(each.values).values(), each.file_name)
        for each in examples
    }
    assert len(captions) == 8
    assert set(captions) <= true
