import importlib.util
import re

import pytest

from tests.compiler import HAS_COMPILER
from tests.support import flags
from vidjax import hardware
from vidjax.checkpoints.run import Run


def figure(output, name):
    return float(re.search(rf"{name} +([\d,.]+)", output)[1].replace(",", ""))


@pytest.mark.parametrize(
    ("variant", "parameters", "multiply_adds"),
    [("factorised_self_attention", 117_319_312, 371.1), ("factorised_dot_product", 88_952_464, 276.2)],
)
def test_plan_counts_as_the_official_model_does(command, variant, parameters, multiply_adds):
    output = command("plan", "--config", f"vivit/kinetics400:{variant}", "--devices", 64).out
    assert figure(output, "parameters") == parameters
    assert figure(output, "forward") / 2 == pytest.approx(multiply_adds, abs=0.06)


def test_plans_advice_makes_it_fit(command):
    arguments = [
        "plan",
        "--config",
        "vivit/kinetics400:H",
        "--accelerator",
        "v5e",
        "--devices",
        8,
        "--config.fsdp=1",
    ]
    before = command(*arguments, status=1).out
    after = command(*arguments, *re.findall(r"--config\.\S+", before)).out
    assert "It fits" in after
    assert figure(before, "weights") == pytest.approx(636_945_040 * 4 / 1e9, abs=0.01)
    assert figure(after, "total") == pytest.approx(float(re.search(r"it takes ([\d.]+)", before)[1]))
    assert "Even one example" in command(*arguments, "--memory", 0.5, status=1).out


@pytest.mark.parametrize(
    ("accelerator", "extra", "is_installed"),
    [("h100", "compile", HAS_COMPILER), ("v5e", "tpu", importlib.util.find_spec("libtpu"))],
)
def test_compiling_without_the_compiler_names_the_extra(command, accelerator, extra, is_installed):
    if is_installed:
        pytest.skip(f"the `{extra}` extra is installed")
    error = command("plan", *flags(), "--accelerator", accelerator, "--compile", status=1).err
    assert re.fullmatch(rf"vidjax: .* pip install 'vidjax\[{extra}\]'.\n", error)


def test_a_known_accelerator_logs_mfu_and_a_flag_captures_a_profile(command, videos, tmp_path, monkeypatch):
    assert (
        hardware.peak_flops("NVIDIA H100 80GB HBM3"),
        hardware.peak_flops("TPU v5 lite"),
        hardware.peak_flops("cpu"),
    ) == (989e12, 197e12, None)
    monkeypatch.setitem(hardware.ACCELERATORS, "cpu", hardware.Accelerator("cpu", 1e9, 1e9))
    command("train", *flags(), "--data", videos, "--workdir", tmp_path, "--profile", "3:4")
    # Nine tokens of width 16: the embedding, one whole block, one for the class token alone, and the head.
    multiply_adds = 8 * 768 * 16 + 2 * 9 * 16 * 48 + (9 + 1) * (16 * 16 + 2 * 16 * 32 + 2 * 9 * 16) + 16 * 4
    row = Run(tmp_path).metrics()[3]
    assert row["mfu"] == pytest.approx(row["clips_per_second"] * 6 * multiply_adds / 1e9)
    assert len(list(tmp_path.glob("profile/**/*.xplane.pb"))) == 1
