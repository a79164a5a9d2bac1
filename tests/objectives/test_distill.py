"""Distillation's step is a plain KL divergence's, and a student follows its teacher."""

from dataclasses import replace

import pytest
import torch

from support.project import ProjectFolder
from support.runs import terminated_at, weights
from support.steps import assert_same_step, checked, computed, plain_loss, step_examples, taken_gradients
from tiertune.examples import IGNORED, Examples, write_examples
from tiertune.jobs.scores import Score
from tiertune.jobs.training import Publish
from tiertune.modeling.losses import each_example
from tiertune.training import scoring
from tiertune.training.step import Stepper


def predictions(model, example):
    logits = model(input_ids=torch.tensor(example.input_ids)[None].long()).logits[0, :-1]
    return logits[torch.tensor(example.labels[1:] != IGNORED)].double().softmax(1)


def plain_kl(student, teacher, examples, top_k):
    total = 0
    for example in examples:
        theirs, ours = predictions(teacher.model, example).detach(), predictions(student.model, example)
        if top_k < theirs.shape[1]:
            tokens = theirs.topk(top_k).indices
            kept = (each.gather(1, tokens) for each in (theirs, ours))
            theirs, ours = (torch.cat([each, 1 - each.sum(1, keepdim=True)], 1) for each in kept)
        total = total + torch.nn.functional.kl_div(ours.log(), theirs, reduction="sum")
    mean = total / sum(example.trained_tokens for example in examples)
    mean.backward()
    return mean.item(), taken_gradients(student)


def teacher_of(student, kind):
    teacher = plain_loss(kind, method="full")
    torch.manual_seed(1)
    torch.nn.init.normal_(teacher.model.get_output_embeddings().weight, std=0.3)
    return replace(teacher, criterion=student.criterion.scorer(10**6)).with_fused_head()


@pytest.mark.parametrize(("kind", "method"), [("llama", "lora"), ("llama", "full"), ("qwen", "lora")])
@pytest.mark.parametrize("top_k", [4, 10**4])
def test_the_step_is_a_plain_kl_divergences(kind, method, top_k):
    student = plain_loss(kind, method=method, objective="distill", teacher="big", distill_top_k=top_k)
    teacher, examples = teacher_of(student, kind), step_examples(student)
    scored = [
        replace(example, scores=rows.numpy())
        for example, (rows, _) in zip(examples, each_example(teacher, examples), strict=True)
    ]
    expected = plain_kl(student, teacher, examples, top_k)
    assert_same_step(computed(Stepper(student, 4), scored), expected, 1e-3)
    for batching in ("auto", "packed"):
        stepper, check = checked(student, examples=scored, batching=batching)
        assert not check.turned_off
        assert_same_step(computed(stepper, scored), expected, 1e-3)


def test_scoring_goes_on_after_a_kill(tmp_path, monkeypatch):
    student = plain_loss("llama", objective="distill", teacher="big")
    teacher, sizes = teacher_of(student, "llama"), []
    write_examples(tmp_path / "train", step_examples(student))
    examples = Examples(tmp_path / "train")
    monkeypatch.setattr(scoring, "_BLOCK_EXAMPLES", 3)
    scoring.write_scores(teacher, examples, tmp_path, tmp_path / "whole.bin")

    def killed_in_the_second_block(loss, block, budget):
        sizes.append(len(block))
        if len(sizes) == 2:
            raise KeyboardInterrupt
        return each_example(loss, block, budget)

    monkeypatch.setattr(scoring, "each_example", killed_in_the_second_block)
    with pytest.raises(KeyboardInterrupt):
        scoring.write_scores(teacher, examples, tmp_path, tmp_path / "train.bin")
    scoring.write_scores(teacher, examples, tmp_path, tmp_path / "train.bin")
    assert sizes == [3, 1, 1]
    assert (tmp_path / "train.bin").read_bytes() == (tmp_path / "whole.bin").read_bytes()


def taught(path, student, teacher):
    project = ProjectFolder.create(path, student, objective="distill", teacher="tier2")
    with project.config() as config:
        settings = config["tiers"]["tier1"]
        config["tiers"]["tier2"] = settings | {"model": str(teacher), "objective": "sft", "teacher": None}
    return project


def test_a_student_nears_its_teacher_and_resumes(tmp_path, tiny_llama):
    whole, broken = (taught(tmp_path / name, tiny_llama, tiny_llama) for name in "ab")
    whole.build(Publish)
    broken.build(Score)
    with terminated_at(3):
        broken.build(Publish)
    broken.build(Publish)
    assert weights(broken) == weights(whole)
    losses = [row["loss"] for row in whole.jsonl("results/tier1/final/metrics.jsonl")]
    assert 0 < losses[-1] < losses[0] / 2
    whole.tiertune("verify", "results/tier1/final")


def test_a_teacher_with_another_tokenizer_is_refused(tmp_path, tiny_llama, tiny_qwen):
    project = taught(tmp_path, tiny_llama, tiny_qwen)
    with pytest.raises(SystemExit):
        project.build(Publish)
    assert "another tokenizer" in (project / "results/logs/score.tier1.log").read_text()
