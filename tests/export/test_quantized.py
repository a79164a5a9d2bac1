"""Quantized GGUF files as stages of the workflow. Those that make one need llama.cpp."""

import contextlib
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import gguf
import pytest

import tiertune
from support import audited
from support.llama_cpp import require_llama_cpp
from support.project import ProjectFolder
from tiertune.chain.plan import Plan
from tiertune.errors import UserError
from tiertune.export.hub import releasable_files
from tiertune.files import read_json
from tiertune.jobs.evaluation import Predict
from tiertune.jobs.export import Convert
from tiertune.jobs.quantized import GateQuantized, Quantize
from tiertune.jobs.training import Publish

Q8, Q4 = "results/tier1/model.Q8_0.gguf", "results/tier1/model.Q4_K_M.gguf"
BOTH = {"quantize": ["Q8_0", "Q4_K_M"]}
LABEL = {"pattern": r"Stage: (\w+)", "choices": ["I", "II", "III", "IV"], "prefix": "Stage: "}
GATES = [
    {"metric": "loss", "at_most": 50},
    {"metric": "loss", "of": "difference", "at_most": 0},
    {"metric": "loss", "of": "production", "at_most": 50},
    {"metric": "loss", "source": "elsewhere", "at_most": 50},
    {"metric": "loss", "each": "site", "at_most": 50},
    {"metric": "loss", "bound": "interval", "at_most": 50},
    {"metric": "general_loss", "at_most": 50},
    {"metric": "memorisation", "at_most": 1},
    {"metric": "length", "at_least": 0},
    *({"metric": name, "at_least": 0} for name in ("accuracy", "token_accuracy", "exact_match", "stop_rate")),
]


def needs_llama_cpp(test):
    return pytest.mark.system(pytest.mark.xdist_group("quantized")(test))


def plan(project, stage, name):
    with contextlib.chdir(project.path):
        return Plan().reason(project.job(stage, name))


def release(project, name):
    with contextlib.chdir(project.path):
        return releasable_files(project.job(Convert).project, Path(name))


def rows(numbers):
    """Half of the answers are long enough to be tested for memorisation, and split characters."""
    return [
        {
            "prompt": f"What is the stage of case {number}?",
            "completion": "Größe ≥ 4 cm, 腫瘍 by MRI. " * (number % 2)
            + f"Stage: {LABEL['choices'][number % 4]}",
            "site": "north" if number % 3 else "south",
        }
        for number in numbers
    ]


@pytest.fixture(scope="module")
def quantized_once(tmp_path_factory, tiny_llama):
    """A signed project with a gate of every kind, and both files. Tests must not change it."""
    require_llama_cpp()
    project = ProjectFolder.create(
        tmp_path_factory.mktemp("quantized"), tiny_llama, rows(range(60)), num_epochs=12
    )
    project.write_rows(rows(range(900, 904)), "elsewhere.jsonl")
    (project / "general.txt").write_text("The tumour is in the node.\n\nThe answer is a stage.\n")
    (project / "checks.py").write_text("def length(answer, reference):\n    return len(answer)\n")
    audited.write_keys(project.path)
    with project.config() as config:
        config["data"]["sources"]["elsewhere"] = {"path": "elsewhere.jsonl", "split": "test"}
        config["evaluation"] = {"max_new_tokens": 48, "label": LABEL, "subgroups": ["site"]}
        config |= {"export": BOTH, "signing_key": "signing.pem"}
    project.build(Publish)
    shutil.copytree(project / audited.FINAL, project / "in_use")
    with project.config() as config:
        config["evaluation"] |= {"forgetting": True, "general_text": "general.txt", "memorisation": True}
        config["evaluation"] |= {
            "metrics": {"length": "checks.py:length"},
            "production": "in_use",
            "gates": GATES,
        }
    for kind in BOTH["quantize"]:
        project.build(GateQuantized, f"tier1.{kind}")
    return project


@pytest.fixture
def quantized(quantized_once, tmp_path):
    return audited.copy(quantized_once, tmp_path / "project")


def test_asking_for_quantized_files_leaves_the_other_exports_current(exported):
    with exported.config() as config:
        config["export"] = BOTH
    assert plan(exported, Convert, "tier1") is None
    assert plan(exported, GateQuantized, "tier1.Q8_0")


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"export": {"quantize": ["Q4_K_M"]}}, "does not list 'Q8_0'. It lists Q4_K_M"),
        ({"evaluation": {"num_beams": 3}}, "num_beams: 3"),
        (
            {"evaluation": {"benchmarks": ["medqa"], "gates": [{"metric": "medqa", "at_least": 0.5}]}},
            "gate on medqa",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_measured_on_the_file_is_refused_before_anything_runs(project, settings, named):
    with project.config() as config:
        config |= {"export": BOTH} | settings
    with pytest.raises(UserError, match=named):
        plan(project, GateQuantized, "tier1.Q8_0")


def test_llama_cpp_is_missed_before_training_and_a_dry_run_only_warns(project, tmp_path):
    with project.config() as config:
        config["export"] = BOTH
    absent = {"TIERTUNE_LLAMA_CPP": str(tmp_path)}
    refused = project.snakemake(Q8, env=absent, check=False)
    assert refused.returncode and "micromamba create" in refused.stdout and "Traceback" not in refused.stdout
    assert not audited.jobs_run(refused)

    planned = project.snakemake("--dry-run", Q8, Q4, env=absent)
    assert planned.stdout.count("A real run would stop here") == 1
    assert {"train.tier1", "quantize.tier1.Q8_0", "gate_quantized.tier1.Q4_K_M"} <= audited.jobs_run(planned)


@needs_llama_cpp
def test_each_file_has_its_own_figures_for_every_kind_of_gate(quantized_once):
    trained = quantized_once.json(audited.REPORT)
    for name, main_type in ((Q8, "Q8_0"), (Q4, "Q5_0")):
        report, path = quantized_once.json(f"{name}.json"), quantized_once / name
        assert report["bytes"] == path.stat().st_size < report["unquantized_bytes"] / 2
        types = {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors}
        assert types["blk.0.ffn_up.weight"] == main_type == next(iter(report["weights_by_type"]))
        assert report["llama_cpp"]["version"]

        assert (report["decision"], report["trained"]) == ("ship", trained["tuned"])
        assert report["quantized"].keys() == report["trained"].keys()
        assert report["tests"]["elsewhere"]["rows"]["scored"] == 4
        assert [gate["metric"] for gate in report["gates"]] == [gate["metric"] for gate in GATES]
        for own, before in zip(report["gates"], trained["gates"], strict=True):
            if "loss" in own["metric"]:
                assert 0 < abs(own["value"] - before["value"]) < 0.5, own
    assert quantized_once.json(f"{Q8}.json")["fallback"] is None
    assert "divide by 256" in quantized_once.json(f"{Q4}.json")["notes"][0]


def assert_llama_cpp_gives_what_the_evaluation_did(project):
    """With the quantizing left out, the two compute one function."""
    shutil.rmtree(project / "results/store/quantize", ignore_errors=True)
    with mock.patch(
        "tiertune.export.llama_cpp.write_quantized", lambda _, source, to, *__: shutil.copy(source, to)
    ):
        own = project.build(Quantize, "tier1.Q8_0")
    predicted = project.build(Predict)
    found, expected = (read_json(build / "tuned.json") for build in (own, predicted))
    for part in ("held_out", "general"):
        assert found[part].keys() == expected[part].keys()
        for row, outcome in expected[part].items():
            numbers = {name: value for name, value in outcome.items() if isinstance(value, float)}
            close = {name: pytest.approx(value, rel=0.02, abs=0.005) for name, value in numbers.items()}
            assert found[part][row] == outcome | close
    assert read_json(own / "asked.json") == read_json(predicted / "asked.json")
    return expected["held_out"].values(), read_json(own / "asked.json")["recited"]


@needs_llama_cpp
def test_labels_answers_losses_and_recitations_are_measured_as_in_the_evaluation(quantized):
    outcomes, recited = assert_llama_cpp_gives_what_the_evaluation_did(quantized)
    assert all(outcome["label"] and outcome["answer"] for outcome in outcomes)
    assert any(outcome["stopped"] for outcome in outcomes)
    assert any(recited["train"].values()) and recited["eval"]


@needs_llama_cpp
def test_preferences_and_cut_answers_of_a_recurrent_model_are_measured_as_in_the_evaluation(
    tmp_path, tiny_qwen
):
    require_llama_cpp()
    pairs = [{"prompt": f"Stage case {n}.", "chosen": "Stage: II", "rejected": f"No {n}"} for n in range(20)]
    project = ProjectFolder.create(tmp_path, tiny_qwen, pairs, objective="dpo", method="lora", max_steps=2)
    with project.config() as config:
        config |= {"export": BOTH, "evaluation": {"max_new_tokens": 3}}
    outcomes, _ = assert_llama_cpp_gives_what_the_evaluation_did(project)
    assert all(outcome["rejected_loss_sum"] and outcome["stopped"] is False for outcome in outcomes)


@needs_llama_cpp
def test_a_file_that_fails_a_gate_which_the_trained_model_passes_replaces_nothing(quantized):
    report, scored = quantized.json(f"{Q4}.json"), audited.builds(quantized, "quantize")
    own, trained = report["quantized"]["loss"], report["trained"]["loss"]
    earlier = (quantized / Q4).read_bytes()
    with quantized.config() as config:
        limit = {"at_most" if own > trained else "at_least": (own + trained) / 2}
        config["evaluation"]["gates"] = [{"metric": "loss", **limit}]

    by_hand = [sys.executable, tiertune.SNAKEFILE.parent / "scripts/gate_quantized.py", "tier1.Q4_K_M"]
    assert "is due" in subprocess.run(by_hand, cwd=quantized.path, capture_output=True, text=True).stderr

    quantized.build(Quantize, "tier1.Q4_K_M")
    failed = quantized.snakemake(Q4, check=False)
    assert failed.returncode and f"{Q4} failed 1 of 1 gates and is not published" in failed.stdout
    assert f"is {own:.6g}, where the trained model has {trained:.6g}" in failed.stdout
    assert ((quantized / Q4).read_bytes(), quantized.json(f"{Q4}.json")) == (earlier, report)
    assert audited.builds(quantized, "quantize") == scored

    with pytest.raises(UserError, match="is not up to date"):
        release(quantized, Q4)

    audited.command(quantized, "store", "--free")
    assert audited.command(quantized, "verify", Q4)[0] == 0


@needs_llama_cpp
def test_the_files_are_in_the_audit_chain_and_no_log_or_report_quotes_a_row(quantized):
    assert audited.command(quantized, "verify", Q8, "--public-key", "signing.pub")[0] == 0
    audited.write_keys(quantized.path, "other")
    assert audited.command(quantized, "verify", Q8, "--public-key", "other.pub")[0] == 1
    with contextlib.chdir(quantized.path):
        build = quantized.job(Quantize, "tier1.Q8_0").folder
    assert (
        quantized.json(f"{Q8}.json")["llama_cpp"]["version"]
        in (quantized / build / "provenance.json").read_text()
    )

    written = [*quantized.path.glob("results/logs/*quantize*"), *quantized.path.glob("results/tier1/*.json")]
    assert len(written) > 4
    for path in written:
        assert not any(words in path.read_text() for words in ("of case", "Stage", "MRI")), path

    for name in (Path(Q8), build / "tuned.json"):
        audited.flip_byte(quantized / name)
        status, said = audited.command(quantized, "verify", Q8)
        assert status == 1 and str(name) in said


@needs_llama_cpp
def test_a_file_is_pushed_with_its_scores_until_retraining_makes_it_stale(quantized):
    pushed = release(quantized, Q8)
    assert list(pushed.files) == ["model.Q8_0.gguf", "model.Q8_0.gguf.json"]
    assert {"curate", "train", "convert", "quantize"} <= {build.parent.name for build in pushed.builds}

    quantized.set_tier(num_epochs=1)
    quantized.build(Publish)
    for name in (Q8, Q4):
        assert f"{name} is stale" in audited.command(quantized, "verify", name)[1]
        assert plan(quantized, GateQuantized, f"tier1.{name.split('.')[1]}")
        with pytest.raises(UserError, match="is not exported"):
            release(quantized, name)


@needs_llama_cpp
def test_scoring_a_file_again_by_force_gates_it_again(quantized):
    planned = quantized.snakemake("--dry-run", Q8, "--forcerun", "quantize")
    assert audited.jobs_run(planned) == {"quantize.tier1.Q8_0", "gate_quantized.tier1.Q8_0"}


@needs_llama_cpp
@pytest.mark.parametrize("split", ["train", "test"])
def test_forgetting_a_row_reaches_the_files_that_learnt_it_and_their_answers_to_it(quantized, split):
    row = quantized.jsonl(f"results/data/{split}.jsonl")[0]["id"]
    assert list(quantized.path.glob("results/store/quantize/*/tuned.json"))
    if split == "train":
        assert Q8 in audited.command(quantized, "trace", row)[1]
    status, said = audited.command(quantized, "forget", row, "--yes")
    assert status == 0, said
    assert not list(quantized.path.glob("results/store/quantize/*/tuned.json"))
    assert split == "test" or not list(quantized.path.rglob("*.gguf"))
