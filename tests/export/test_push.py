"""`tiertune push`, with the Hub's real client and a server of our own."""

import httpx
import pytest
from huggingface_hub import HfApi, constants

from support.audited import answer, command
from support.hub_uploads import TOKEN, Repository, upload_server
from tiertune.files import files_under, read_json

FINAL = "results/tier1/final"


@pytest.fixture
def hub():
    with upload_server() as server:
        yield server


@pytest.fixture
def push(exported, hub, tmp_path):
    def run(*arguments, token=TOKEN):
        environment = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home"), "HF_TOKEN": token}
        environment |= {"HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_XET": "1", "NO_PROXY": "*", "no_proxy": "*"}
        done = exported.tiertune("push", *arguments, env=environment, check=False)
        assert "Traceback" not in done.stderr
        assert not token or token not in done.stdout + done.stderr
        return done

    return run


def content(folder):
    return {name: path.read_bytes() for name, path in files_under(folder).items()}


def test_push_makes_a_private_repository_of_the_sealed_files_alone(exported, hub, push):
    sealed = content(exported / FINAL)
    (exported / FINAL / "patients.csv").write_text("not part of the model")
    assert f"{hub.url}/team/model/commit/" in push(FINAL, "team/model").stdout
    assert hub.repositories == {"team/model": Repository(private=True, files=sealed)}


def records(project):
    return [read_json(path) for path in project.path.glob("results/store/pushes/*.json")]


def test_push_leaves_a_record_of_every_build_behind_it(exported, push):
    address = push("results/tier1/model.gguf", "model").stdout.strip()
    [record] = records(exported)
    assert (record["repository"], record["address"]) == ("me/model", address)
    assert record["path"] == "results/tier1/model.gguf"
    stored = (exported / "results/store").glob("*/*/provenance.json")
    assert record["builds"] == sorted(str(path.parent.relative_to(exported.path)) for path in stored)


def test_trace_and_forget_name_the_pushes_of_a_model_that_learnt_a_row(exported, push):
    address = push("results/tier1/merged", "model").stdout.strip()
    learnt, held_out = (exported.jsonl(f"results/data/{side}.jsonl")[0]["id"] for side in ("train", "eval"))
    assert [one["address"] for one in answer(exported, "trace", learnt)["pushes"]] == [address]
    assert answer(exported, "trace", held_out)["pushes"] == []
    assert any(address in line for line in answer(exported, "forget", learnt, "--yes")["not_reached"])


def test_push_that_is_cut_off_is_recorded_too(exported, hub, monkeypatch):
    def cut_off(*_, **__):
        raise httpx.ReadError("reset")

    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setenv("NO_PROXY", "*")
    monkeypatch.setattr(constants, "ENDPOINT", hub.url)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(HfApi, "create_commit", cut_off)
    assert command(exported, "push", FINAL, "team/model")[0] == 1
    assert [record["address"] for record in records(exported)] == [f"{hub.url}/team/model"]


def test_merged_model_replaces_the_adapter_and_the_gguf_joins_it(exported, hub, push):
    hub.repositories["me/model"] = Repository(True, content(exported / FINAL) | {"notes.md": b"ours"})
    assert push("results/tier1/merged", "model").returncode == 0
    assert push("results/tier1/model.gguf", "model").returncode == 0
    files = hub.repositories["me/model"].files
    assert content(exported / "results/tier1/merged").items() <= files.items()
    assert files["model.gguf"] == (exported / "results/tier1/model.gguf").read_bytes()
    assert "notes.md" in files
    assert not [name for name in files if name.startswith("adapter")]


def test_only_the_public_flag_uploads_to_a_public_repository(exported, hub, push):
    hub.repositories["team/open"] = Repository(private=False)
    assert "exists and is public" in push(FINAL, "team/open").stderr
    assert not hub.repositories["team/open"].files
    assert not hub.blobs
    assert not records(exported)

    assert push(FINAL, "team/new", "--public").returncode == 0
    assert not hub.repositories["team/new"].private


def test_data_altered_models_and_unpassed_gates_never_reach_the_hub(exported, hub, push):
    assert "is not a tier's model" in push("results/data", "team/model").stderr
    (exported / "results/tier1/model.gguf").write_bytes(b"other")
    assert "is not up to date" in push("results/tier1/model.gguf", "team/model").stderr
    with exported.config() as config:
        config["evaluation"] = {"gates": [{"metric": "loss", "at_most": 1e-6}]}
    assert "evaluation.gates" in push(FINAL, "team/model").stderr
    assert not hub.requests


@pytest.mark.parametrize(
    ("repository", "token", "message"),
    [
        ("team/model", "", "Set HF_TOKEN"),
        ("team/model", "hf_expired", "401"),
        ("a/b/c", TOKEN, "'a/b/c' is not a Hub repository"),
    ],
)
def test_mistakes_are_named(hub, push, repository, token, message):
    done = push(FINAL, repository, token=token)
    assert (done.returncode, hub.repositories) == (1, {})
    assert message in done.stderr
