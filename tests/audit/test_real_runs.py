"""What a real training's key leaves out: it is replayed from the record, or it cannot harm the run."""

import shutil

import pytest

from support.audited import FINAL, answer, builds
from support.corpora import prose
from support.project import ProjectFolder, staging_rows
from tiertune.audit.conditions import MEMORY_VARIABLE
from tiertune.jobs.data import Curate
from tiertune.jobs.export import Merge
from tiertune.jobs.training import Publish, Train
from tiertune.training.run import Run

LONG_ROWS = [{"prompt": prose(n, 10 + 3 * n), "completion": prose(-n, 9)} for n in range(20)]
SYSTEM = {"role": "system", "content": prose("system", 30)}
ROWS_WITH_A_PREFIX = [
    {
        "messages": [
            SYSTEM,
            {"role": "user", "content": row["prompt"]},
            {"role": "assistant", "content": row["completion"]},
        ]
    }
    for row in staging_rows(20)
]


@pytest.mark.parametrize(
    ("rows", "tier", "then", "variables"),
    [
        (LONG_ROWS, {"batching": "packed"}, {"threads": 2}, {}),
        (LONG_ROWS, {"batching": "packed"}, {}, {MEMORY_VARIABLE: "1182000000"}),
        (ROWS_WITH_A_PREFIX, {}, {"gradient_checkpointing": True}, {}),
    ],
    ids=["threads", "memory", "checkpointing"],
)
def test_reproduce_replays_what_changed_the_bytes_outside_the_key(
    tmp_path, tiny_llama, monkeypatch, rebuilding_here, rows, tier, then, variables
):
    def create(name):
        return ProjectFolder.create(
            tmp_path / name, tiny_llama, rows, max_steps=2, max_seq_length=1024, **tier
        )

    project = create("project")
    project.set_tier(**then)
    with monkeypatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        trained = project.build(Train)
    create("project").build(Publish)  # Under the config and memory of a later day.
    weights = "model/adapter_model.safetensors"
    if (create("plain").build(Train) / weights).read_bytes() == (trained / weights).read_bytes():
        pytest.skip("this machine rounds both ways alike")

    report = answer(project, "reproduce", FINAL)
    assert (report["ok"], report["not_replayed"], report["changes"]["config"]) == (True, [], {})


@pytest.mark.parametrize("method", ["qlora", "full"])
def test_a_training_is_published_though_its_model_went_after_the_first_step(
    tmp_path, tiny_llama, monkeypatch, method
):
    model = shutil.copytree(tiny_llama, tmp_path / "model")
    project = ProjectFolder.create(tmp_path / "project", model, max_steps=2, method=method)
    note_update = Run.note_update
    monkeypatch.setattr(Run, "note_update", lambda run: (shutil.rmtree(model, True), note_update(run)))
    project.build(Train)
    trained = builds(project, "train")
    assert len(trained) == 1 and not model.exists()

    shutil.copytree(tiny_llama, model)
    project.build(Publish)
    assert builds(project, "train") == trained


def test_a_failed_export_leaves_the_earlier_one(built):
    merged = "results/tier1/merged"
    built.build(Merge)
    checksums = (built / merged / "SHA256SUMS").read_bytes()
    with built.config() as config:
        config["export"] = {"precision": "bf16", "tolerance": 1e-15}
    assert "does not behave like" in built.snakemake(merged, check=False).stdout
    assert (built / merged / "SHA256SUMS").read_bytes() == checksums
    assert answer(built, "verify", merged)["ok"]
    assert "merge.tier1: tolerance went" in built.snakemake("--dry-run", merged).stdout


def test_a_benchmark_that_cannot_be_fetched_stops_the_build_before_training(project):
    with project.config() as config:
        config["evaluation"] = {"benchmarks": ["quiz"], "benchmark_folder": "tasks"}
    (project / "tasks").mkdir()
    (project / "tasks/quiz.yaml").write_text("task: quiz\nmetadata: 2025-02-30")
    done = project.snakemake("--keep-going", FINAL, check=False)
    assert "fetch_benchmarks.all failed" in done.stdout
    assert builds(project, "encode") and not (project / "results/store/train").exists()


def test_trace_finds_the_rejected_answer_of_a_pair(project):
    project.write_rows([{"prompt": "Which month?", "chosen": "July.", "rejected": "Brumaire."}])
    project.build(Curate, "all")
    assert [row["line"] for row in answer(project, "trace", "brumaire")["records"]] == [1]
