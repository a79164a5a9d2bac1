"""`tiertune chat`, against plain transformers on the merged model."""

import os
import pty
import subprocess
import sys
from contextlib import suppress
from unittest import mock

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer
from typer.testing import CliRunner

from support.project import ProjectFolder
from tiertune.cli.main import app
from tiertune.jobs.export import Merge

FIRST, SECOND = "What is the stage of case 3?", "tumour node"


def plain_answers(project, *questions, system=None, limit=20):
    merged = project / "results/tier1/merged"
    model, tokenizer = AutoModelForCausalLM.from_pretrained(merged), AutoTokenizer.from_pretrained(merged)
    messages, answers = [{"role": "system", "content": system}] if system else [], []
    for question in questions:
        messages.append({"role": "user", "content": question})
        inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        new = model.generate(**inputs, do_sample=False, max_new_tokens=limit)[
            0, inputs["input_ids"].shape[1] :
        ]
        answers.append(tokenizer.decode(new, skip_special_tokens=True).strip())
        messages.append({"role": "assistant", "content": answers[-1]})
    return answers


@pytest.fixture
def chat(monkeypatch):
    def run(project, text, *options):
        monkeypatch.chdir(project.path)
        with mock.patch.dict(os.environ):
            arguments = ["chat", "--tier", "1", "--max-new-tokens", "20", *options]
            return CliRunner().invoke(app, arguments, input=text, catch_exceptions=False)

    return run


def test_piped_lines_are_turns_and_only_answers_are_printed(exported, chat):
    together = plain_answers(exported, FIRST, SECOND, system="the answer is")
    alone = plain_answers(exported, SECOND, system="the answer is")
    printed = chat(exported, f"{FIRST}\r\n\n{SECOND}\n/new\n{SECOND}", "--system", "the answer is")
    assert printed.stdout == "".join(f"{answer}\n" for answer in together + alone)


def test_piped_lines_that_see_each_other_get_one_warning_that_names_predict(exported, chat):
    assert chat(exported, f"{FIRST}\n{SECOND}\n{SECOND}").stderr.count("`tiertune predict FILE") == 1
    assert "predict" not in chat(exported, f"{FIRST}\n/new\n{SECOND}").stderr


def test_published_model_still_answers_after_its_config_and_data_change(exported, chat):
    exported.set_tier(method="full")
    (exported / "cases.jsonl").unlink()
    [answer] = plain_answers(exported, FIRST)
    assert answer.startswith("Stage: ")
    assert chat(exported, FIRST).stdout == f"{answer}\n"


def test_at_a_terminal_it_prompts_answers_and_ends_on_ctrl_d(exported):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "tiertune", "chat", "--tier", "tier1"]
    with subprocess.Popen(command, cwd=exported.path, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        screen, keys = b"", [f"{FIRST}\n".encode(), b"\x04"]
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                screen += chunk
                if screen.endswith(b"> "):
                    os.write(ours, keys.pop(0))
    os.close(ours)
    assert process.returncode == 0
    assert f"{plain_answers(exported, FIRST)[0]}\r\n" in screen.decode()


def test_classifier_answers_with_a_class(tmp_path, tiny_llama, chat):
    project = ProjectFolder.create(tmp_path, tiny_llama, task="classification", max_steps=2)
    merged = project.build(Merge)
    model = AutoModelForSequenceClassification.from_pretrained(merged)
    logits = model(torch.tensor([AutoTokenizer.from_pretrained(merged).encode(FIRST)])).logits
    assert chat(project, FIRST).stdout == f"{model.config.id2label[logits.argmax().item()]}\n"


def test_untrained_tier_is_named_with_the_way_out(project):
    done = project.tiertune("chat", "--tier", "tier1", input="Hello", check=False)
    assert done.returncode == 1
    assert "tier1 is not trained yet. Run `snakemake --cores 1 results/tier1/final`" in done.stderr
