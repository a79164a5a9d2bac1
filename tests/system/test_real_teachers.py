"""SmolLM2 as a teacher: behind llama-server, and in the job's own process."""

import json

import pytest

from support.audited import FINAL
from support.llama_cpp import llama_server_address, require_llama_cpp
from support.teacher import add_generated_source, generated, set_check
from tiertune.export.gguf_file import write_gguf
from tiertune.jobs.models import FetchModel

pytestmark = pytest.mark.system

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
KEY = "sk-7c1e9b3a5d2f8e4c60"
SHORT = {"type": "string", "minLength": 10, "maxLength": 60}
SCHEMA = {
    "type": "object",
    "properties": {"question": SHORT, "answer": SHORT},
    "required": ["question", "answer"],
    "additionalProperties": False,
}


def test_llama_server_writes_rows_that_are_trained_on_and_reproduced_without_it(project, tmp_path):
    require_llama_cpp()
    add_generated_source(project, {"model": MODEL})
    project.build(FetchModel, "synthetic-teacher")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project.path)
        folder = project.job(FetchModel, "synthetic-teacher").model_folder
    write_gguf(folder, tmp_path / "model.gguf", name="SmolLM2", precision="fp32", stop_token_ids=[2])
    (project / ".env").write_text(f"LLAMA_KEY={KEY}\n")
    project.set_tier(num_epochs=1, method="lora")

    with llama_server_address(tmp_path / "model.gguf", "--parallel", "4", "--api-key", KEY) as address:
        teacher = {"url": f"{address}/v1", "model": MODEL, "api_key_env": "LLAMA_KEY", "max_new_tokens": 64}
        prompt = "Write a short question about {cancer} cancer in a {sex} patient, and its answer, as JSON."
        add_generated_source(project, teacher, prompt=prompt, json_schema=SCHEMA, rows=6, attempts=20)
        set_check(project, 'return None if variables["cancer"] in str(row).lower() else "another cancer"')
        project.snakemake(FINAL)

    rows, summary = generated(project)
    assert all(row["cell"]["cancer"] in str(row["content"]).lower() for row in rows)
    assert summary["coverage"]["cancer"] == {"prostate": 2, "ovarian": 2, "lung": 2}
    # The model cannot write this JSON unaided, so the server has held it to the schema.
    assert summary["refusals"].keys() <= {"another cancer", "cut off at max_new_tokens"}
    assert summary["completion_tokens"] > 6 * 15
    assert json.loads(project.tiertune("reproduce", FINAL, "--json").stdout)["ok"]
    project.tiertune("verify")


def test_a_hub_model_is_pinned_and_answers_in_process(project):
    capitals = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo", "Spain": "Madrid"}
    project.write_rows([{"country": name, "capital": city} for name, city in capitals.items()], "new.jsonl")
    teacher = {"model": MODEL, "max_new_tokens": 24, "temperature": 0.3}
    add_generated_source(project, teacher, variables="new.jsonl", prompt="What is the capital of {country}?")
    set_check(project, 'return None if variables["capital"] in row["response"] else "wrong"')
    project.set_tier(num_epochs=1, method="lora")
    project.snakemake(FINAL)
    assert len(generated(project)[0]) == 4 and MODEL in (project / "tiertune.lock").read_text()
    assert json.loads(project.tiertune("reproduce", FINAL, "--json").stdout)["ok"]
