"""The starter's exports, in plain transformers and in llama.cpp."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.llama_cpp import llama_server, require_llama_cpp
from support.project import ProjectFolder

pytestmark = pytest.mark.system

LIMIT = 100
PLAIN_TRANSFORMERS = f"""
import json, sys
from transformers import AutoModelForCausalLM, AutoTokenizer

model = AutoModelForCausalLM.from_pretrained(sys.argv[1])
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1], padding_side="left")
inputs = tokenizer.apply_chat_template(
    json.load(sys.stdin), add_generation_prompt=True, padding=True, return_tensors="pt"
)
written = model.generate(**inputs, do_sample=False, max_new_tokens={LIMIT})[:, inputs["input_ids"].shape[1] :]
assert "tiertune" not in sys.modules
print(json.dumps(tokenizer.batch_decode(written, skip_special_tokens=True)))
"""


@pytest.fixture
def starter(tmp_path):
    """A copy of the project that TIERTUNE_STARTER names, which spares the training. Else a new one."""
    require_llama_cpp()
    built = os.environ.get("TIERTUNE_STARTER")
    if not built:
        ProjectFolder(tmp_path).tiertune("init", ".")
        return ProjectFolder(tmp_path)
    for name in ("config.yaml", "tiertune.lock", "data", "recipes", "results"):
        if (source := Path(built, name)).exists():
            (shutil.copytree if source.is_dir() else shutil.copy)(source, tmp_path / name)
    return ProjectFolder(tmp_path)


def test_llama_cpp_gives_the_greedy_answers_of_the_merged_model_and_stops(starter):
    starter.snakemake("results/tier1/merged", "results/tier1/model.gguf")
    chats = [row["messages"][:-1] for row in starter.jsonl("results/data/eval.jsonl")[:5]]
    command = [sys.executable, "-c", PLAIN_TRANSFORMERS, starter / "results/tier1/merged"]
    expected = json.loads(subprocess.check_output(command, input=json.dumps(chats), text=True))

    with llama_server(starter / "results/tier1/model.gguf") as post:
        answers = [
            post("/v1/chat/completions", messages=chat, temperature=0, max_tokens=LIMIT)["choices"][0]
            for chat in chats
        ]

    assert [answer["message"]["content"] for answer in answers] == expected
    assert [answer["finish_reason"] for answer in answers] == ["stop"] * 5
    assert all(expected)
