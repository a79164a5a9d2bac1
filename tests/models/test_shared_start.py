"""Reading the prompts' common start once changes no answer, in any architecture."""

from unittest import mock

import numpy as np
import pytest
import transformers

from support.architectures import ARCHITECTURES, task_of, write_architecture
from tiertune.examples import Encoding
from tiertune.modeling.generation import generate

SHARING = {"llama", "qwen2", "gpt2", "phi3"}
"""Those that must take the short way, so that the comparison is not of the long way with itself."""


@pytest.mark.parametrize("name", [name for name in ARCHITECTURES if task_of(name) == "chat"])
def test_answers_and_their_probabilities_are_those_of_reading_every_prompt_whole(name, tmp_path):
    model = transformers.AutoModelForCausalLM.from_pretrained(write_architecture(name, tmp_path / "model"))
    random, read = np.random.default_rng(0), []
    start = random.integers(10, 200, 9).tolist()
    # The padding is none, shorter than the start, and longer. The last prompt is the start itself.
    prompts = [start + random.integers(10, 200, length).tolist() for length in (14, 11, 2, 0)]
    model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: read.append(ids[0].numel()))

    def answers():
        read.clear()
        return generate(model, prompts, Encoding("chat", 0, [2], []), max_new_tokens=4), sum(read)

    shared, fewer = answers()
    with mock.patch("tiertune.modeling.generation.shared_start", return_value=None):
        whole, more = answers()
    assert shared == whole
    assert [one.probability for one in shared] == pytest.approx([one.probability for one in whole], 1e-4, 0)
    assert more - fewer in ({3 * 8} if name in SHARING else {0, 3 * 8})
