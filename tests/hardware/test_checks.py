import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from tiertune.config import Tier
from tiertune.errors import UserError
from tiertune.hardware import checks, kernels, rocm
from tiertune.modeling import cards, device


def topology(folder, *targets):
    """The driver's files, as its documentation lays them out. Node 0 is the CPU."""
    for number, target in enumerate((0, *targets)):
        (folder / str(number)).mkdir()
        (folder / f"{number}/properties").write_text(f"simd_count 1216\ngfx_target_version {target}\n")
    return folder


@pytest.mark.parametrize(
    ("targets", "override", "ok", "said"),
    [
        ([90402, 90402], "9.4.2", True, "gfx942"),
        ([90402], None, True, "not set"),
        (
            [90010],
            "9.4.2",
            False,
            "gfx90a, but HSA_OVERRIDE_GFX_VERSION=9.4.2 selects other kernels. Set it to 9.0.10",
        ),
        ([90402, 110000], "9.4.2", False, "gfx942, gfx1100"),
        ([], "9.4.2", False, "lists no GPU"),
    ],
)
def test_the_override_is_held_to_the_drivers_architecture(tmp_path, targets, override, ok, said):
    finding = rocm.check_override(rocm.amd_architectures(topology(tmp_path, *targets)), override)
    assert finding.ok == ok and said in finding.message


@pytest.mark.skipif(torch.version.hip is not None, reason="this machine has a torch for HIP")
def test_an_amd_card_beside_another_torch_fails_and_no_card_says_nothing(tmp_path):
    assert rocm.findings(tmp_path) == []
    last = rocm.findings(topology(tmp_path, 90402))[-1]
    assert not last.ok and "not a HIP build" in last.message


@pytest.mark.parametrize(
    "spoil", [None, lambda product: product.flip(-1), lambda product: product * math.nan]
)
def test_the_four_bit_check_tells_a_sound_kernel_from_a_spoilt_one(monkeypatch, spoil):
    import bitsandbytes

    if spoil:
        sound = bitsandbytes.matmul_4bit
        monkeypatch.setattr(bitsandbytes, "matmul_4bit", lambda *a, **k: spoil(sound(*a, **k)))
    assert kernels.four_bit("cpu")[0] == (spoil is None)


def test_a_kernel_that_crashes_is_a_finding():
    finding = rocm.check_kernel("four_bit", "cuda:99")
    assert not finding.ok and finding.message.startswith("The four-bit kernels do not run")


@pytest.mark.parametrize(
    ("nodes", "targets", "build", "variables", "said"),
    [
        ([], [], {}, {}, None),
        (["nvidiactl"], [], {"cuda": "13.0"}, {}, None),
        (["nvidia0"], [], {"cuda": "13.0"}, {}, "needs a driver for CUDA 13.0"),
        (["nvidia3"], [], {}, {"CUDA_VISIBLE_DEVICES": "0"}, "not a CUDA build"),
        (["nvidia0"], [], {}, {"CUDA_VISIBLE_DEVICES": "-1"}, None),
        (["kfd"], [90402], {}, {}, "not a ROCm build"),
        (["kfd"], [90402], {}, {"TIERTUNE_IMAGE_FLAVOUR": "cpu"}, None),
        ([], [90402], {"hip": "7.2"}, {}, "/dev/kfd and /dev/dri"),
        (["kfd"], [90012], {}, {}, None),
        (["kfd"], [110003], {}, {}, None),
    ],
)
def test_a_card_that_torch_cannot_use_is_named(tmp_path, monkeypatch, nodes, targets, build, variables, said):
    for node in nodes:
        (tmp_path / node).touch()
    for name in ("cuda", "hip"):
        monkeypatch.setattr(torch.version, name, build.get(name))
    monkeypatch.setattr(cards.os, "environ", variables)
    obstacle = cards.unusable_card(tmp_path, topology(tmp_path, *targets))
    assert said in obstacle if said else obstacle is None


def test_an_unusable_card_stops_a_run_unless_the_tier_asks_for_none(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(device, "unusable_card", lambda: "The driver is too old.")
    with pytest.raises(UserError, match=r"too old\. To run on the CPU"):
        device.choose_runtime(Tier(model="tiny"))
    assert not device.choose_runtime(Tier(model="tiny", resources={"gres": None})).on_gpu


RUN = checks.Run(
    steps=[{"loss": 5.0, "grad_norm": 2.0}, {"loss": 4.0, "grad_norm": 1.0}],
    timings=[],
    facts={"opening_check": {"gradient_error": 0, "tolerance": 0.05, "turned_off": {}}}
    | {"kernels": {"delta_rule": "fla"}, "resumed_from_step": 1},
    weights="a" * 64,
    second_factors=np.array([3.0, 4.0]),
)


def failures(**changes):
    run = replace(RUN, **changes | {"facts": RUN.facts | changes.get("facts", {})})
    found = [*checks.inspect_run(run, True), checks.compare_gradients("", run, RUN)]
    return [finding.message for finding in (*found, checks.compare_resumed(RUN, run)) if not finding.ok]


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"steps": [{"loss": math.nan, "grad_norm": 2.0}]}, "finite"),
        ({"steps": [{"loss": 5.0, "grad_norm": None}]}, "finite"),
        ({"second_factors": np.array([4.0, 3.0])}, "gradient vector"),
        ({"second_factors": np.array([math.nan, 4.0])}, "gradient vector"),
        ({"facts": {"kernels": {"delta_rule": "torch"}}}, "delta_rule by torch"),
        (
            {"facts": {"opening_check": RUN.facts["opening_check"] | {"turned_off": {"kernels": "x"}}}},
            "turned off",
        ),
        ({"weights": "b" * 64}, "same bytes"),
        ({"facts": {"resumed_from_step": 0}}, "resumes"),
    ],
)
def test_each_check_of_a_run_can_fail(changes, said):
    assert not failures()
    (failure,) = failures(**changes)
    assert said in failure


def test_the_checks_of_evaluation_and_merging_can_fail():
    report = {"base": {"loss": 3.0}, "tuned": {"loss": 3.0}, "rows": {"generated": 0}}
    assert not any(finding.ok for finding in checks.inspect_report(report))
    assert not checks.inspect_merge({"mean_divergence": 0.02, "tolerance": 0.01}).ok


def test_speed_is_the_median_steps():
    assert checks.speed("x", [50.0, 0.5, 0.4], [100] * 3, 2**31) == "| x | 0.500 s | 200 | 2.0 GiB |"
