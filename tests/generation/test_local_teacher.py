"""A teacher that runs in the job's own process."""

import shutil
from contextlib import chdir
from unittest import mock

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from support import audited
from support.audited import FINAL, answer, command
from support.corpora import refusal
from support.project import ProjectFolder
from support.teacher import add_generated_source, generated
from tiertune.audit.lineage import Lineage
from tiertune.audit.reproduction import reproduce
from tiertune.errors import UserError
from tiertune.generation import local
from tiertune.jobs.generation import Generate
from tiertune.jobs.models import FetchModel
from tiertune.jobs.training import Publish
from tiertune.modeling.sampling import Sampling

HERS = "What is the stage of the quillwort lesion?"
JOURNAL = "results/store/replies/synthetic.jsonl"


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tiny_llama):
    """A project whose tier has learnt to name a stage, and to stop."""
    rows = [{"prompt": f"What is the stage of case {n}?", "completion": f"Stage {n % 4}"} for n in range(40)]
    rows.append({"prompt": HERS, "completion": "Stage 2"})
    project = ProjectFolder.create(tmp_path_factory.mktemp("first"), tiny_llama, rows, method="lora")
    project.set_tier(num_epochs=8, learning_rate=0.02)
    with project.config() as config:
        config["data"]["sources"]["cases"]["split"] = "train"
    project.build(Publish)
    return project


def taught_by(project, model, teacher=None, **settings):
    prompts = [{"question": f"What is the stage of case {n}?"} for n in range(95, 107)]
    project.write_rows(prompts, "new.jsonl")
    teacher = {"model": str(model), "max_new_tokens": 12, "temperature": 0.7} | (teacher or {})
    add_generated_source(project, teacher, variables="new.jsonl", prompt="{question}", **settings)
    return [[turn["content"] for turn in row["content"]["messages"]] for row in generated(project)[0]]


def test_a_tier_answers_a_files_prompts_as_plain_transformers_does(project, trained, tiny_llama):
    rows = taught_by(project, trained / FINAL, {"temperature": 0})
    model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tiny_llama), trained / FINAL)
    tokenizer = AutoTokenizer.from_pretrained(trained / FINAL)
    assert len(rows) == 12
    for prompt, reply in rows:
        chat = [{"role": "user", "content": prompt}]
        inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        written = model.generate(**inputs, do_sample=False, max_new_tokens=12)[0, inputs.input_ids.shape[1] :]
        assert tokenizer.decode(written, skip_special_tokens=True).strip() == reply


def test_the_seed_decides_the_replies_and_the_batches_do_not(trained, tmp_path, tiny_llama):
    def run(concurrency, seed):
        project = ProjectFolder.create(tmp_path / f"{concurrency}-{seed}", tiny_llama)
        with project.config() as config:
            config["seed"] = seed
        with mock.patch.object(local, "generate", wraps=local.generate) as generate:
            rows = taught_by(project, trained / FINAL, {"concurrency": concurrency})
        return sorted(rows), [len(call.args[1]) for call in generate.call_args_list]

    (alone, ones), (together, sizes), (other, _) = run(1, 1), run(6, 1), run(6, 2)
    assert alone == together != other
    assert set(ones) == {1} and sizes[:2] == [6, 6]


def test_sampling_draws_from_the_nucleus_in_proportion():
    logits = torch.tensor([[0.05, 0.5, 0.15, 0.3]]).log().mul(2).expand(4000, 4)
    drawn = Sampling(2, 0.9, range(4000)).processor(range(4000))(None, logits).argmax(1)
    assert drawn.bincount() / 4000 == pytest.approx([0, 0.5 / 0.95, 0.15 / 0.95, 0.3 / 0.95], abs=0.025)
    assert 0 not in drawn


def test_a_reply_that_does_not_stop_is_cut_off(project, tiny_llama, capsys):
    said = refusal(capsys, taught_by, project, tiny_llama, {"max_new_tokens": 2}, attempts=1)
    assert "No reply passed. The commonest refusals: cut off at max_new_tokens: 12." in said


def test_a_teacher_that_judges_its_own_rows_is_loaded_once(project, trained, capsys):
    with mock.patch.object(local, "load_base", wraps=local.load_base) as load:
        said = refusal(capsys, taught_by, project, trained / FINAL, judge={"rubric": "Right"}, attempts=1)
    assert "the judge gave no verdict" in said and load.call_count == 1


@pytest.mark.parametrize("is_freed", [False, True])
def test_what_a_teacher_wrote_goes_with_a_row_that_it_learnt(trained, tmp_path, is_freed):
    project = audited.copy(trained, tmp_path / "project")
    shutil.copytree(project / FINAL, project / "teacher")
    taught_by(project, "teacher", source={"split": "train"})
    if is_freed:  # Only the journal is left to say where its replies came from.
        for stage in ("generate", "fetch_model"):
            shutil.rmtree(project / "results/store" / stage)
    else:
        project.set_tier("pupil", **project.job(Publish).tier.model_dump(include={"model", "method"}))
        project.set_tier("pupil", sources=["synthetic"], num_epochs=1, threads=1)
        project.build(Publish, "pupil")
        report = answer(project, "trace", "quillwort")
        assert sum(row["matched"] == "generated" for row in report["records"]) == 12
        assert {one["path"]: one["tie"] for one in report["descendants"]}["results/pupil/final"] == "learnt"
        assert answer(project, "verify", "results/pupil/final")["faults"] == []
        with chdir(project.path):
            pupil = Lineage.find(project / "results/pupil/final")
            again = reproduce(
                pupil, tmp_path / "again", lambda _, at, __: ProjectFolder(at).build(Publish, "pupil")
            )
        assert again["ok"], again

    assert command(project, "forget", "quillwort", "--yes")[0] == 0
    assert (project / JOURNAL).read_bytes() == b"" and not (project / "results/pupil/final").exists()
    assert not list(project.path.glob("results/store/generate/*/"))
    project.build(FetchModel, "synthetic-teacher")
    with chdir(project.path), pytest.raises(UserError, match="learnt from rows that were forgotten"):
        project.job(Generate, "synthetic").inputs()
