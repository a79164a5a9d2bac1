"""Our calls of fla's Triton kernels, as far as they can be tried without a card."""

import json
import os
import subprocess
import sys

import pytest

from support.project import CHECKOUT

pytestmark = pytest.mark.system


@pytest.fixture
def without_a_card(tmp_path):
    if not os.environ.get("TIERTUNE_TRITON"):
        pytest.skip("TIERTUNE_TRITON does not name a folder with Triton 3.6 and numpy below 2.4")
    paths = [os.environ["TIERTUNE_TRITON"], CHECKOUT / "src", CHECKOUT / "tests"]
    environment = os.environ | {"PYTHONPATH": ":".join(map(str, paths)), "TRITON_CACHE_DIR": str(tmp_path)}

    def run(*arguments):
        command = [sys.executable, "-m", "support.fla_without_a_card", *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    return run


def test_under_the_interpreter_fla_keeps_to_our_boundaries_in_output_and_gradients(without_a_card):
    faults = without_a_card("interpret")
    assert faults["training"] is None and faults["generation"] is None
    assert "differ from plain torch's" in faults["unbounded"]


@pytest.mark.parametrize("card", ["gfx942", "sm_90"])
def test_the_kernels_of_the_9b_and_the_27b_compile_and_fit(without_a_card, card):
    binaries = without_a_card("compile", card, "32", "48")
    assert all(binaries.values())
    for part in ("gated_delta_rule_fwd", "gated_delta_rule_bwd", "fused_recurrent", "l2norm_bwd"):
        assert any(part in name for name in binaries), binaries
