"""The parts that run a model, each held to the plain computation."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import softmax

from support.models import tiny_model
from tiertune.config import Tier
from tiertune.evaluation.likelihood import Reader, likeliest
from tiertune.evaluation.questions import seeded_order
from tiertune.examples import IGNORED, Encoding, Example
from tiertune.jobs.evaluation import Baseline, Predict
from tiertune.modeling.device import choose_runtime
from tiertune.modeling.generation import generate
from tiertune.modeling.loading import load_base

FAMILIES = ["llama", "qwen", "qwen_multimodal", "mt5"]


def reader_of(family):
    task = "seq2seq" if family == "mt5" else "chat"
    tier = Tier(model=family, task=task, method="lora", precision="fp32", threads=1)
    encoding, runtime = Encoding(task, 0, [1, 2], []), choose_runtime(tier)
    return Reader(load_base(tiny_model(family), tier, runtime, encoding), encoding, runtime)


def prompts_of(*lengths):
    random = np.random.default_rng(0)
    return [random.integers(10, 200, length).tolist() for length in lengths]


def example_of(reader, prompt, answer):
    causal = reader.encoding.task == "chat"
    tokens, labels = (prompt + answer, [IGNORED] * len(prompt) + answer) if causal else (prompt, answer)
    return Example("row", np.int32(tokens), np.int32(labels), np.float32(np.array(labels) != IGNORED))


def plain_loss_sum(reader, prompt, answer):
    example, device = example_of(reader, prompt, answer), reader.runtime.device
    tokens, labels = (
        torch.tensor(ids[None], device=device).long() for ids in (example.input_ids, example.labels)
    )
    with torch.no_grad():
        return float(reader.model(input_ids=tokens, labels=labels).loss) * len(answer)


def plain_answer(reader, prompt, count, **options):
    tokens = torch.tensor([prompt], device=reader.runtime.device)
    output = reader.model.generate(tokens, do_sample=False, max_new_tokens=count, pad_token_id=0, **options)
    return output[0, 1 if reader.encoding.task == "seq2seq" else len(prompt) :].tolist()


@pytest.mark.parametrize("num_beams", [1, 3])
@pytest.mark.parametrize("family", FAMILIES)
def test_batched_generation_equals_one_prompt_at_a_time(family, num_beams):
    reader, prompts = reader_of(family), prompts_of(9, 2, 31, 5, 17)
    # A token that one answer really holds, so that rows of a batch end at different times.
    stop = [plain_answer(reader, prompts[0], 8, num_beams=num_beams)[-3], 2]
    alone = [plain_answer(reader, prompt, 8, num_beams=num_beams, eos_token_id=stop) for prompt in prompts]
    expected = [(new[:-1], True) if new[-1] in stop else (new, False) for new in alone]
    losses = [plain_loss_sum(reader, prompt, new) for prompt, new in zip(prompts, alone, strict=True)]

    encoding = replace(reader.encoding, stop_token_ids=stop)
    for size in (2, 64):
        found = generate(
            reader.model, prompts, encoding, max_new_tokens=8, num_beams=num_beams, batch_size=size
        )
        assert [(one.token_ids, one.stopped) for one in found] == expected
        assert [-np.log(one.probability) for one in found] == pytest.approx(losses, rel=1e-4, abs=1e-4)
    assert num_beams > 1 or found[0].stopped


def test_a_models_own_sampling_and_penalties_are_ignored():
    reader, prompts = reader_of("llama"), prompts_of(6, 20)
    plain = generate(reader.model, prompts, reader.encoding, max_new_tokens=12)
    reader.model.generation_config.update(do_sample=True, temperature=5.0, repetition_penalty=0.2)
    assert generate(reader.model, prompts, reader.encoding, max_new_tokens=12) == plain
    assert reader.model.generation_config.repetition_penalty == 0.2


def test_running_out_of_memory_gives_smaller_batches_and_the_same_answers():
    reader, prompts = reader_of("llama"), prompts_of(6, 20, 4, 9, 12)
    plain = generate(reader.model, prompts, reader.encoding, max_new_tokens=4)

    def small_device(_, tokens):
        if len(tokens[0]) > 2:
            raise torch.OutOfMemoryError

    reader.model.get_input_embeddings().register_forward_pre_hook(small_device)
    assert generate(reader.model, prompts, reader.encoding, max_new_tokens=4) == plain


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("choices", "passes"),
    [
        ([[20, 21, 30], [20, 21, 31], [20, 21, 32]], 1),
        ([[20, 21, 30], [20, 22, 33], [20, 22, 34], [40, 41, 42]], 3),
    ],
)
def test_the_likeliest_label_and_the_loss_share_a_pass_where_they_can(family, choices, passes):
    reader, answer, calls = reader_of(family), [20, 21, 31, 50, 51, 2], []
    reader.model.register_forward_pre_hook(lambda *_: calls.append(1))
    for prompt in prompts_of(3, 8, 15, 22):
        calls.clear()
        score, chosen = reader.choose(example_of(reader, prompt, answer), prompt, choices)
        assert len(calls) == passes
        assert score.loss_sum == pytest.approx(plain_loss_sum(reader, prompt, answer), rel=1e-5)
        shares = softmax([-plain_loss_sum(reader, prompt, choice) for choice in choices])
        assert chosen == pytest.approx((shares.argmax(), shares.max()), rel=1e-4)
        assert reader.weigh(prompt, choices) == pytest.approx(chosen, rel=1e-4)


def test_the_choice_of_label_is_blind_to_the_reference():
    reader, choices = reader_of("llama"), [[30], [31, 32], [33], [34, 35, 36]]
    for prompt in prompts_of(4, 7, 11):
        answers = [[30], [31, 32, 2], [34, 35, 36, 2], [90, 91, 33, 2]]
        chosen = {
            reader.choose(example_of(reader, prompt, answer), prompt, choices)[1][0] for answer in answers
        }
        assert chosen == {np.argmin([plain_loss_sum(reader, prompt, choice) for choice in choices])}


def test_a_label_that_begins_another_does_not_always_beat_it():
    one, two, three = [5], [5, 5], [5, 5, 5]
    assert likeliest([one, two, three], np.log([0.9, 0.8, 0.1])) == pytest.approx((1, 0.7 / 0.9))
    assert likeliest([one, two, three], np.log([0.9, 0.8, 0.7])) == pytest.approx((2, 0.7 / 0.9))
    assert likeliest([one, two, three], np.log([0.9, 0.3, 0.1])) == pytest.approx((0, 0.6 / 0.9))


@pytest.mark.parametrize("family", ["llama", "mt5"])
def test_recitation_is_what_greedy_decoding_would_do(family):
    reader, [prompt] = reader_of(family), prompts_of(10)
    known = plain_answer(reader, prompt, 40, eos_token_id=None)
    altered = [*known[:-1], known[-1] ^ 1]
    assert len(known) == 40
    found = [reader.recites(example_of(reader, prompt, answer)) for answer in (known, altered, known[:20])]
    assert found == [True, False, None]


def test_the_sample_of_rows_changes_only_with_the_stages_version():
    order = "".join(seeded_order("abcdefgh", seed=42))
    assert (Predict.version, Baseline.version, order) == (2, 2, "aegfcbdh")
    assert "".join(seeded_order("hfdb", seed=42)) == "".join(row for row in order if row in "hfdb")
    assert "".join(seeded_order("abcdefgh", seed=43)) != order
