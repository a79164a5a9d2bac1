"""From raw rows to the published report."""

import json
import shutil
import subprocess
import sys
from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer, pipeline

from support.models import tiny_model
from support.project import ProjectFolder, staging_rows
from tiertune.evaluation import evaluator
from tiertune.examples import Encoding, Examples
from tiertune.files import read_json
from tiertune.jobs.evaluation import Baseline, Compare, Evaluate, Gate, Predict
from tiertune.modeling import loading
from tiertune.modeling.criterion import Score
from tiertune.modeling.device import choose_runtime
from tiertune.modeling.losses import score

REPORT = "results/tier1/eval/report.json"
PAGE = "results/tier1/eval/report.html"
PREDICTIONS = "results/tier1/eval/predictions.jsonl"
STAGES = {"label": {"pattern": r"Stage: (IV|I+)"}, "max_new_tokens": 8}

PLAIN_PEFT = """
import json, sys, torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

nf4 = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True)
base = AutoModelForCausalLM.from_pretrained(sys.argv[1], quantization_config=nf4, dtype=torch.float32)
for module in base.modules():
    module.support_avx512bf16_for_cpu = False
tokenizer = AutoTokenizer.from_pretrained("results/tier1/final")

def loss(model):
    total = count = 0
    for line in open("results/data/eval.jsonl"):
        *history, answer = json.loads(line)["messages"]
        prompt = tokenizer.apply_chat_template(history, add_generation_prompt=True)["input_ids"]
        target = tokenizer.encode(answer["content"] + "<|im_end|>")
        tokens, labels = torch.tensor([[prompt + target], [[-100] * len(prompt) + target]]).to(base.device)
        with torch.no_grad():
            total += model(input_ids=tokens, labels=labels).loss.item() * len(target)
        count += len(target)
    return total / count

losses = {"base": loss(base), "tuned": loss(PeftModel.from_pretrained(base, "results/tier1/final"))}
assert "tiertune" not in sys.modules
print(json.dumps(losses))
"""


def evaluate(project, **settings):
    with project.config() as config:
        config["evaluation"] = config.get("evaluation", {}) | settings
    project.build(Evaluate)
    return project.json(REPORT)


def builds(project, *stages):
    return [sum(path.is_dir() for path in (project / "results/store" / stage).iterdir()) for stage in stages]


@contextmanager
def models_examined():
    names, measure = [], evaluator.Evaluator.measure
    with mock.patch.object(
        evaluator.Evaluator,
        "measure",
        lambda self, name, load: names.append(name) or measure(self, name, load),
    ):
        yield names


@pytest.fixture(scope="module")
def evaluated(tmp_path_factory, tiny_llama):
    rows = staging_rows(60)
    for row in rows[::3]:
        row["completion"] = "The node and the tumour. " * 4 + row["completion"]
    project = ProjectFolder.create(tmp_path_factory.mktemp("evaluated"), tiny_llama, rows, precision="fp32")
    evaluate(project, **STAGES)
    return project


@pytest.fixture
def copied(evaluated, tmp_path):
    return ProjectFolder(shutil.copytree(evaluated.path, tmp_path / "copy"))


def test_each_line_of_progress_names_its_model(copied, capsys):
    """A piped run shows only some of them."""
    rows = evaluate(copied, max_new_tokens=2)["rows"]["scored"]
    said = capsys.readouterr().err
    for model in ("base", "tuned"):
        assert f"{model} model: {rows} of {rows} answers generated" in said


@pytest.mark.system
def test_plain_peft_in_another_process_gives_the_reported_losses(evaluated, tiny_llama):
    command = [sys.executable, "-c", PLAIN_PEFT, tiny_llama]
    plain = json.loads(subprocess.check_output(command, cwd=evaluated.path).splitlines()[-1])
    report = evaluated.json(REPORT)
    assert {side: report[side]["loss"] for side in plain} == pytest.approx(plain, rel=1e-4)
    assert report["differences"]["loss"]["verdict"] == "better"


def test_what_known_models_give_changes_only_with_the_stages_versions(project):
    """Stored scores are reused by version. If this fails on purpose, raise both versions with the values."""
    project.set_tier(method="lora", precision="fp32", max_steps=2)
    label = {"pattern": r"Stage: (\w+)", "choices": ["I", "II", "IV"], "prefix": "Stage: "}
    with project.config() as config:
        config["evaluation"] = {"label": label, "max_scored_rows": 2, "max_new_tokens": 3}
    build = project.build(Predict)
    outcomes = [
        row for side in ("base", "tuned") for row in read_json(build / f"{side}.json")["held_out"].values()
    ]
    exact = [
        [row[key] for key in ("trained_tokens", "correct_tokens", "label", "answer", "stopped")]
        for row in outcomes
    ]
    close = [row[key] for key in ("loss_sum", "confidence") for row in outcomes]
    known = [[4, 0, "I", "D", True]] * 2 + [[4, 0, "I", "D44", False], [4, 0, "I", "D", True]]
    assert (Predict.version, Baseline.version, exact) == (2, 2, known)
    assert close == pytest.approx([22.562, 22.426, 18.720, 20.076, 0.4182, 0.3663, 0.583, 0.5021], rel=1e-3)


def test_predictions_add_up_to_the_report(evaluated):
    report, rows = evaluated.json(REPORT), evaluated.jsonl(PREDICTIONS)
    held_out = evaluated.jsonl("results/data/eval.jsonl")
    assert [(row["id"], row["reference"]) for row in rows] == [
        (row["id"], row["messages"][-1]["content"]) for row in held_out
    ]
    loss_sum, tokens = (sum(row["tuned"][key] for row in rows) for key in ("loss_sum", "trained_tokens"))
    assert report["tuned"]["loss"] == pytest.approx(loss_sum / tokens)
    assert report["rows"] == {"trained_tokens": tokens, "inherited": 0} | dict.fromkeys(
        ("held_out", "kept", "scored", "generated", "labelled"), len(held_out)
    )
    assert report["sources"]["cases"]["tuned"] == report["tuned"]


def test_an_untrained_adapter_makes_no_difference(copied):
    copied.set_tier(learning_rate=0, max_steps=1)
    report = evaluate(copied, forgetting=True)
    assert {"loss", "accuracy", "rouge_l", "general_loss"} < report["differences"].keys()
    assert {found["verdict"] for found in report["differences"].values()} == {"no difference"}
    assert "No difference from its base model" in (copied / PAGE).read_text()


def test_the_base_loss_is_the_same_whatever_the_batch_size_and_loss_weights(copied, evaluated):
    copied.set_tier(batch_size=1, threads=2, max_steps=1, loss_weights={"answer": 3})
    assert evaluate(copied)["base"] == pytest.approx(evaluated.json(REPORT)["base"], rel=1e-6)
    assert builds(copied, "baseline") == [2]


def test_retrains_and_tiers_reuse_the_base_models_scores(copied):
    copied.set_tier(max_steps=1)
    with copied.config() as config:
        config["tiers"]["tier2"] = config["tiers"]["tier1"] | {"lora_r": 2}
    with models_examined() as names:
        copied.build(Compare, "all")
    assert names == ["tuned", "tuned"]
    assert "tier2 against tier1" in (copied / "results/report.html").read_text()


def test_the_page_of_all_tiers_leads_to_the_cascade_once_there_is_one(copied):
    link = 'href="cascade/report.html"'
    with copied.config() as config:
        config["tiers"]["tier2"] = dict(config["tiers"]["tier1"])
    assert link not in (copied.build(Compare, "all") / "report.html").read_text()
    with copied.config() as config:
        config["cascade"] = {"tiers": ["tier1", "tier2"], "max_error": 0.1}
    assert link in (copied.build(Compare, "all") / "report.html").read_text()


def test_caps_take_a_seeded_sample_and_neither_retrain_nor_load_twice(copied, evaluated):
    with mock.patch.object(loading, "load_base", wraps=loading.load_base) as loads:
        report = evaluate(copied, max_scored_rows=7, max_generated_rows=2)
    seven = {row["id"] for row in copied.jsonl(PREDICTIONS)}
    assert loads.call_count == 1
    assert [report["rows"][key] for key in ("scored", "generated", "labelled")] == [7, 2, 2]
    assert (
        f"7 of the {evaluated.json(REPORT)['rows']['held_out']} held-out rows" in (copied / PAGE).read_text()
    )

    evaluate(copied, max_scored_rows=3)
    assert {row["id"] for row in copied.jsonl(PREDICTIONS)} < seven
    assert builds(copied, "train") == [1]


def test_a_failed_gate_keeps_the_report_and_runs_no_model(copied):
    with copied.config() as config:
        config["evaluation"]["gates"] = [{"metric": "loss", "at_most": 0.001}]
        config["evaluation"]["label"]["pattern"] = r"Stage: (\w+)"

    stopped = copied.snakemake("results/tier1/merged", check=False)

    assert stopped.returncode != 0
    assert (
        "tier1 failed 1 of 1 gates and is not exported: loss must be at most 0.001, and is" in stopped.stdout
    )
    assert "Traceback" not in stopped.stdout
    assert not (copied / "results/tier1/merged").exists()
    assert "1 of 1 gates failed" in (copied / PAGE).read_text()

    evaluate(copied, gates=[{"metric": "loss", "of": "difference", "at_most": 0}])
    assert read_json(copied.build(Gate) / "gates.json")["gates"][0]["passed"]
    assert builds(copied, "train", "predict") == [1, 1]


def test_without_held_out_rows_the_report_says_so_and_gates_fail(project):
    project.set_tier(max_steps=1)
    with project.config() as config:
        config["data"]["eval_fraction"] = 0
    report = evaluate(project, memorisation=True, gates=[{"metric": "loss", "at_most": 100}])
    project.build(Compare, "all")

    assert (report["verdict"], report["base"], report["tuned"]) == ("no held-out rows", *[{"loss": None}] * 2)
    assert project.jsonl(PREDICTIONS) == []
    for page in (PAGE, "results/report.html"):
        assert "there were no held-out rows" in (project / page).read_text()
    with pytest.raises(SystemExit):
        project.build(Gate)


def test_a_model_that_learnt_its_rows_by_heart_is_caught_memorising_and_forgetting(tmp_path, tiny_llama):
    letters = torch.randint(97, 123, (24, 44), generator=torch.Generator().manual_seed(0)).tolist()
    rows = [{"prompt": f"Case {at}", "completion": bytes(row).decode()} for at, row in enumerate(letters)]
    settings = {"method": "full", "num_epochs": 50, "batch_size": 12, "gradient_accumulation": 1}
    project = ProjectFolder.create(tmp_path, tiny_llama, rows, fast_path=False, **settings)
    with project.config() as config:
        config["data"]["eval_fraction"] = 0.5

    report = evaluate(project, memorisation=True, forgetting=True, max_generated_rows=0)

    found = report["memorisation"]
    assert (found["verdict"], found["held_out"]["recited"]) == ("memorised", 0)
    assert found["train"]["recited"] > found["train"]["rows"] / 2
    assert report["differences"]["general_loss"]["verdict"] == "worse"
    assert report["differences"]["general_loss"]["rows"] == 24
    assert "Memorisation" in (project / PAGE).read_text()


def test_choices_label_every_scored_row_and_leave_the_loss_as_it_was(copied, evaluated):
    label = STAGES["label"] | {"choices": ["I", "II", "III"], "prefix": "Stage: "}
    report = evaluate(copied, label=label, max_generated_rows=0)
    assert report["tuned"]["loss"] == pytest.approx(evaluated.json(REPORT)["tuned"]["loss"], rel=1e-5)
    assert report["rows"]["labelled"] == report["rows"]["scored"]
    assert {row["tuned"]["label"] for row in copied.jsonl(PREDICTIONS)} <= {"I", "II", "III"}
    assert "label.choices lacks them: IV." in " ".join(report["notes"])


def test_seq2seq_answers_are_those_of_transformers_beam_search(tmp_path, tiny_mt5):
    project = ProjectFolder.create(tmp_path, tiny_mt5, task="seq2seq", method="full", keep_best=True)
    report = evaluate(project, num_beams=4, max_new_tokens=8)

    final = project / "results/tier1/final"
    model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(final), AutoTokenizer.from_pretrained(final)
    rows = project.jsonl(PREDICTIONS)
    prompts = [tokenizer(row["prompt"], return_tensors="pt").input_ids for row in rows]
    beams = [model.generate(prompt, num_beams=4, max_new_tokens=8)[0] for prompt in prompts]
    answers = [tokenizer.decode(beam, skip_special_tokens=True).strip() for beam in beams]
    both = list(zip(answers, (row["reference"] for row in rows), strict=True))

    assert [row["tuned"]["answer"] for row in rows] == answers
    assert report["tuned"]["exact_match"] == pytest.approx(sum(a == b for a, b in both) / len(both))
    words_off = [abs(len(answer.split()) - len(reference.split())) for answer, reference in both]
    assert report["tuned"]["length_difference"] == pytest.approx(sum(words_off) / len(both))
    assert "also chose the best checkpoint" in (project / PAGE).read_text()


def test_classes_are_those_of_the_transformers_pipeline(tmp_path, tiny_llama):
    rows = [
        {"prompt": f"Case {at}: {word}", "completion": word}
        for at in range(30)
        for word in ("node", "tumour")
    ]
    project = ProjectFolder.create(tmp_path, tiny_llama, rows, task="classification", method="full")
    report = evaluate(project)

    classify, rows = (
        pipeline("text-classification", project / "results/tier1/final"),
        project.jsonl(PREDICTIONS),
    )
    for row in rows:
        [found] = classify(row["prompt"])
        assert (row["tuned"]["label"], row["tuned"]["confidence"]) == (
            found["label"],
            pytest.approx(found["score"]),
        )
    assert report["labels"]["classes"] == ["node", "tumour"]
    assert report["tuned"]["accuracy"] == 1 > report["labels"]["majority"]["accuracy"]


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {"method": "adalora"}),
        ("llama", {"task": "classification"}),
        ("qwen_multimodal", {"fast_path": False}),
        ("llama", {"precision": "bf16"}),
    ],
)
def test_sharing_one_set_of_weights_gives_the_losses_of_two(tmp_path, monkeypatch, family, settings):
    project = ProjectFolder.create(tmp_path, tiny_model(family), max_steps=4, **settings)
    report = evaluate(project, max_new_tokens=2)

    monkeypatch.chdir(project.path)
    job = project.job(Predict)
    encoding, rows = (
        Encoding.read(job.encode.folder / "encoding.json"),
        list(Examples(job.encode.folder / "eval")),
    )
    base, runtime = job.base_model.model_folder, choose_runtime(job.tier)
    separate = {
        "base": loading.load_base(base, job.tier, runtime, encoding),
        "tuned": loading.load_tuned(base, job.train.folder / "model", job.tier, runtime, encoding),
    }
    for side, model in separate.items():
        total = sum(score(model, rows, runtime, encoding), Score())
        assert report[side]["loss"] == pytest.approx(total.loss_sum / total.trained_tokens, rel=1e-5)
    assert report["base"]["loss"] != pytest.approx(report["tuned"]["loss"], rel=1e-4)


def test_tool_calls_and_plain_text_are_scored_beside_answers(tmp_path, tiny_qwen):
    call = {"type": "function", "function": {"name": "stage", "arguments": {"case": 7}}}
    question = {"role": "user", "content": "What is the stage of case 7?"}
    odd = [
        {"messages": [question, {"role": "assistant", "content": "", "tool_calls": [call]}]},
        {"text": "The node is clear, and the tumour is small."},
    ]
    project = ProjectFolder.create(tmp_path, tiny_qwen, max_steps=1, max_seq_length=512)
    project.write_rows(odd, "odd.jsonl")
    with project.config() as config:
        config["data"] |= {"eval_fraction": 0}
        config["data"]["sources"]["odd"] = {"path": "odd.jsonl", "split": "eval"}

    report = evaluate(project, max_new_tokens=2)

    references = {row["prompt"]: row["reference"] for row in project.jsonl(PREDICTIONS)}
    assert (report["rows"]["scored"], report["rows"]["generated"]) == (2, 1)
    assert references[odd[1]["text"]] is None
    assert references[question["content"]].startswith("<tool_call>\n<function=stage>")


LOCAL_TASK = """
task: stages
dataset_path: json
dataset_kwargs: {data_files: {test: tasks/stages.jsonl}}
test_split: test
output_type: multiple_choice
doc_to_text: "<|im_start|>user\\nWhat is the stage of case {{case}}?<|im_end|>\\n<|im_start|>assistant\\n"
target_delimiter: ""
doc_to_choice: [Stage, node, answer]
doc_to_target: answer
metric_list: [{metric: acc, aggregation: mean, higher_is_better: true}]
"""


def test_a_benchmark_gives_what_the_harness_gives_alone(project, tiny_llama, monkeypatch):
    lm_eval = pytest.importorskip("lm_eval")
    from lm_eval.models.huggingface import HFLM
    from lm_eval.tasks import TaskManager

    (project / "tasks").mkdir()
    (project / "tasks/stages.yaml").write_text(LOCAL_TASK)
    project.write_rows([{"case": 37 * at, "answer": at * at % 3} for at in range(15)], "tasks/stages.jsonl")
    project.set_tier(method="lora", precision="fp32")
    gates = [{"metric": "stages", "at_least": 0}]
    report = evaluate(
        project, benchmarks=["stages"], benchmark_folder="tasks", max_generated_rows=0, gates=gates
    )

    monkeypatch.chdir(project.path)
    tasks = TaskManager(include_path="tasks", include_defaults=False)

    def alone(model):
        harness = HFLM(model, tokenizer=AutoTokenizer.from_pretrained(tiny_llama))
        results = lm_eval.evaluate(harness, tasks.load("stages"), bootstrap_iters=0)
        return [sample["acc"] for sample in results["samples"]["stages"]]

    base = AutoModelForCausalLM.from_pretrained(tiny_llama)
    expected = {"base": alone(base), "tuned": alone(PeftModel.from_pretrained(base, "results/tier1/final"))}
    for side, scores in expected.items():
        assert read_json(project.build(Predict) / f"{side}.json")["benchmarks"] == {"stages": scores}
        assert report[side]["stages"] == pytest.approx(sum(scores) / 15)
    assert expected["base"] != expected["tuned"]
    assert report["gates"][0]["passed"]
