"""Callbacks, and the real trackers: W&B offline, and MLflow on a local database."""

import json
import os
import signal
import sys
import threading

import pytest

import vidjax
from tests.support import TINY
from vidjax import UserError
from vidjax.checkpoints.run import Run
from vidjax.training.stopping import Stopped
from vidjax.training.trackers import listeners
from vidjax.training.trackers.base import Tracker


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    for name in ("WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("DO_NOT_TRACK", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.chdir(tmp_path)


def train(videos, workdir, callbacks=(), **fields):
    vidjax.train("vivit/demo", videos, workdir, TINY | fields, callbacks=callbacks)


def stop_at_step_2(step, metrics):
    if step == 2:
        os.kill(os.getpid(), signal.SIGTERM)


def test_callbacks_get_every_row_of_the_log_although_one_fails(videos, tmp_path, caplog):
    rows = []

    def broken(step, metrics):
        metrics.clear()
        raise ConnectionError("no route")

    train(videos, tmp_path / "run", [broken, lambda step, metrics: rows.append({"step": step, **metrics})])
    assert rows == Run(tmp_path / "run").metrics()
    assert [row["step"] for row in rows if "val_top1" in row] == [6, 12]
    assert caplog.text.count("The callback broken failed with ConnectionError: no route") == 1


def test_what_cannot_work_is_refused_before_training(videos, tmp_path, monkeypatch):
    with pytest.raises(UserError, match="'wandb' is not one"):
        train(videos, tmp_path / "run", ["wandb"])
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(UserError, match=r"pip install 'vidjax\[mlflow\]'"):
        train(videos, tmp_path / "run", mlflow="videos")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_resumed_run_continues_its_mlflow_run(videos, tmp_path):
    import mlflow

    with pytest.raises(Stopped):
        train(videos, tmp_path / "run", [stop_at_step_2], mlflow="videos")
    client = mlflow.MlflowClient()
    experiments = [client.get_experiment_by_name("videos").experiment_id]
    assert [run.info.status for run in client.search_runs(experiments)] == ["KILLED"]

    train(videos, tmp_path / "run", mlflow="videos", checkpoint_every=5)
    (run,) = client.search_runs(experiments)
    assert (run.info.run_name, run.info.status) == ("run", "FINISHED")
    assert (run.data.params["backbone.width"], run.data.params["checkpoint_every"]) == ("16", "4")
    assert run.data.tags["resumed.checkpoint_every"] == "5"
    for name in ("loss", "val_top1"):
        logged = sorted((each.step, each.value) for each in client.get_metric_history(run.info.run_id, name))
        assert logged == [(row["step"], row[name]) for row in Run(tmp_path / "run").metrics() if name in row]


def offline_records(file):
    """A .wandb file is LevelDB's log format: a 7-byte header, then blocks of 32 KiB that hold fragments."""
    from wandb.proto.wandb_internal_pb2 import Record

    data = file.read_bytes()
    position = 7
    record = b""
    while position < len(data):
        if -position % 2**15 < 7:  # No room for a fragment's header.
            position += -position % 2**15
        length = int.from_bytes(data[position + 4 : position + 6], "little")
        is_last = data[position + 6] in (1, 4)
        record += data[position + 7 : position + 7 + length]
        position += 7 + length
        if is_last:
            yield Record.FromString(record)
            record = b""


def as_dictionary(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


@pytest.mark.slow
def test_a_resumed_run_continues_its_wandb_run(videos, tmp_path):
    import wandb

    wandb.teardown()  # A session that an earlier test began would ignore this one's folder.
    try:
        with pytest.raises(Stopped):
            train(videos, tmp_path / "run", [stop_at_step_2], wandb="lab/videos")
        train(videos, tmp_path / "run", wandb="lab/videos")
    finally:
        wandb.teardown()
    files = sorted(tmp_path.glob("wandb/offline-run-*/*.wandb"))
    records = [record for file in files for record in offline_records(file)]
    starts = [record.run for record in records if record.HasField("run")]
    run_id = json.loads((tmp_path / "run/wandb.json").read_text())["lab/videos"]
    assert len(files) == 2
    assert {(run.entity, run.project, run.run_id) for run in starts} == {("lab", "videos", run_id)}
    configs = [as_dictionary(record.config.update) for record in records if record.HasField("config")]
    assert [config["backbone.width"] for config in configs if "backbone.width" in config] == [16, 16]
    rows = [as_dictionary(record.history.item) for record in records if record.HasField("history")]
    ours = [{name: value for name, value in row.items() if not name.startswith("_")} for row in rows]
    assert ours == Run(tmp_path / "run").metrics()


def test_a_tracker_that_cannot_start_does_not_stop_training(videos, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nonsense://")
    train(videos, tmp_path / "run", mlflow="videos")
    assert Run(tmp_path / "run").steps()[-1] == 12
    assert "Logging to mlflow failed" in caplog.text


def test_a_tracker_that_hangs_holds_up_neither_a_step_nor_the_end(tmp_path, monkeypatch, caplog):
    released = threading.Event()

    class Silent(Tracker):
        name = "silent"
        run_id = "1"

        def __init__(self, project, **_):
            pass

        def log(self, step, metrics):
            released.wait()

        def finish(self, outcome):
            pass

    monkeypatch.setitem(listeners._SECONDS_TO_FINISH, "finished", 0.1)
    with listeners.Listeners(Run(tmp_path), {}, {Silent: "videos"}, ()) as listen:
        listen(1, {"loss": 1.0})
        listen(2, {"loss": 0.5})
    assert "silent did not answer" in caplog.text
    released.set()
