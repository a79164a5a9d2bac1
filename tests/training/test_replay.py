"""Replays of honest runs, and of runs whose records were all rewritten to fit a lie."""

import shutil
import tempfile
from os.path import getsize

import pytest
import torch
from safetensors.torch import load_file, save_file

from support import audited
from support.audited import FINAL, command
from support.corpora import prose
from support.forgery import forging
from support.models import CHATML
from support.project import ProjectFolder
from support.replays import WHOLE_RUN, assert_each_point_leads_on, replayed
from support.runs import terminated_at
from tiertune.config import Tier
from tiertune.examples import Examples, write_examples
from tiertune.files import files_under, read_json, write_json, write_jsonl
from tiertune.jobs.training import Publish, Train
from tiertune.modeling.architecture import skeleton
from tiertune.modeling.device import choose_runtime
from tiertune.records import Record
from tiertune.replay.stretches import choose, draw_point
from tiertune.replay.text import replay_lines
from tiertune.tokens.base_model import load_prompts
from tiertune.tokens.encoder import Encoder
from tiertune.training import preflight
from tiertune.training.digests import examples_digest, steps_between_digests
from tiertune.training.sampler import Sampler, draw
from tiertune.training.step import Stepper

WEIGHTS = "adapter_model.safetensors"
LONG_ROWS = [{"prompt": prose(n, 10 + 3 * n), "completion": prose(-n, 9)} for n in range(20)]


def differing(report):
    return [(one["step"], one["of"]) for one in report["comparisons"] if not one["same"]]


def stored(project, stage):
    [build] = (project / "results/store" / stage).glob("*/")
    return build


def assert_quotes_no_row(output):
    assert "stage of case" not in output and "Stage:" not in output


@pytest.fixture(scope="module")
def honest(tmp_path_factory, tiny_llama):
    """16 steps, with points after 0, 4, 8 and 12."""
    project = ProjectFolder.create(tmp_path_factory.mktemp("honest"), "model", num_epochs=4, replay_points=3)
    shutil.copytree(tiny_llama, project / "model")
    project.build(Publish)
    return project


@pytest.fixture
def built(honest, tmp_path):
    return audited.copy(honest, tmp_path / "built")


def test_a_replay_says_what_it_covered_and_leaves_nothing_behind(built, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    (built / "config.yaml").write_text("not: [the config")
    before = {path: path.stat().st_mtime_ns for path in built.path.rglob("*")}
    status, output = command(built, "replay", FINAL, "--from-step", "4", "--steps", "2")
    assert status == 0
    assert "points: after steps 0, 4, 8, 12; starting from 4, as asked" in output
    assert "OK: 6 of the run's 16 steps (37.5%) gave the recorded bytes." in output
    assert "proves nothing of the other steps" in output and "1 of 4 were replayed whole" in output
    assert {path: path.stat().st_mtime_ns for path in built.path.rglob("*")} == before
    assert not list(scratch.iterdir())
    assert_quotes_no_row(output)
    assert "The points are: 0, 4, 8, 12." in command(built, "replay", FINAL, "--from-step", "5")[1]
    alone = shutil.copytree(built / FINAL, tmp_path / "delivered/final")
    assert "Run it in the project that trained the model." in command(alone.parent, "replay", "final")[1]


def test_a_model_that_was_replaced_is_replayed_from_the_store(built):
    earlier = stored(built, "publish")
    built.set_tier(max_steps=1)
    built.build(Publish)
    assert [replayed(built, *WHOLE_RUN, model=one)["steps_replayed"] for one in (earlier, FINAL)] == [16, 1]


def test_every_stretch_can_be_drawn_and_a_replay_is_as_long_from_any():
    points = [0, 30, 60, 90]
    assert {draw_point(points) for _ in range(200)} == {0, 30, 60}
    assert choose(points, 100, 30, 5, wraps=True) == [(30, 35), (90, 100)]
    assert choose(points, 100, 60, 50, wraps=True) == [(0, 10), (60, 100)]
    assert choose(points, 100, 60, 50, wraps=False) == [(60, 100)]
    assert {tuple(choose(points, 100, start, 100, wraps=True)) for start in points} == {((0, 100),)}


def test_steps_lost_to_a_kill_leave_the_record_of_an_unbroken_run(honest, tmp_path, tiny_llama):
    project = ProjectFolder.create(tmp_path, tiny_llama, num_epochs=4, replay_points=3, save_steps=3)
    with terminated_at(8):
        project.build(Publish)
    [newest] = project.path.glob("results/store/train/*.work/checkpoints/step-8")
    shutil.rmtree(newest)
    ours, theirs = (
        files_under(build / "replay") for build in (project.build(Train), stored(honest, "train"))
    )
    assert list(ours) == list(theirs) and len(ours) == 2 * 3 + 1
    assert ours["steps.jsonl"].read_bytes() == theirs["steps.jsonl"].read_bytes()


@pytest.mark.parametrize("fast_path", [True, False])
def test_a_run_that_changed_how_it_computes_is_followed(tmp_path, tiny_llama, monkeypatch, fast_path):
    """It runs out of memory at step 2, and resumes on two threads with checkpointing, then without."""
    settings = {"batch_size": 2, "max_seq_length": 1024, "lora_dropout": 0.1, "replay_points": 2}
    project = ProjectFolder.create(tmp_path, tiny_llama, LONG_ROWS, fast_path=fast_path, **settings)
    backward, failed = Stepper._backward, []

    def short_of_memory(stepper, batch, scale):
        found = backward(stepper, batch, scale)
        if torch.initial_seed() == draw(42, "step", 2, 0) and not failed:
            failed.append(batch)
            raise torch.OutOfMemoryError
        return found

    with monkeypatch.context() as patch, terminated_at(3):
        patch.setattr(Stepper, "_backward", short_of_memory)
        project.build(Publish)
    project.set_tier(threads=2, gradient_checkpointing=True)
    with terminated_at(5):
        project.build(Publish)
    project.set_tier(threads=1, gradient_checkpointing=False)
    project.build(Publish)
    strategies = project.json(f"{FINAL}/training_metadata.json")["strategies"]
    assert [one["from_step"] for one in strategies] == [1, 2, 4, 6]
    assert_each_point_leads_on(project)


@pytest.mark.parametrize("keep_best", [True, False])
def test_a_run_that_stopped_early_has_a_point_just_before_its_published_step(tmp_path, tiny_llama, keep_best):
    settings = {"method": "full", "scheduler": "constant", "num_epochs": 40, "replay_points": 2}
    project = ProjectFolder.create(
        tmp_path, tiny_llama, keep_best=keep_best, early_stopping_patience=2, **settings
    )
    project.build(Publish)
    run, report = project.json(f"{FINAL}/training_metadata.json"), replayed(project, "--steps", "1")
    assert run["stopped_early"] and 4 < report["published_step"] == run["steps"] - 8 * keep_best
    assert report["ok"] and report["points"] == [0, report["published_step"] - 4]


def test_later_tiers_are_replayed_from_what_they_started_from(built):
    shutil.copytree(built / FINAL, built / "last-week")
    (built / "plain.jinja").write_text(CHATML)
    quick = {"max_steps": 3, "batch_size": 2, "threads": 1}
    built.set_tier("child", start_from="tier1", **quick)
    built.set_tier("heir", start_from="last-week", chat_template="plain.jinja", **quick)
    built.set_tier("student", model="model", objective="distill", teacher="tier1", **quick)
    given = {
        "child": "the adapter of tier1",
        "heir": "the adapter of last-week",
        "student": "the scores of tier1",
    }
    for name in given:
        built.build(Publish, name)
        report = replayed(built, model=f"results/{name}/final")
        assert (report["ok"], report["share"], report["taken_as_given"][-1]) == (True, 1, given[name])


def test_a_continued_run_has_points_only_from_where_it_went_on(built):
    built.set_tier(num_epochs=6, continue_finished=True)
    built.build(Publish)
    assert assert_each_point_leads_on(built)["points"][0] == 16
    output = command(built, "replay", FINAL)[1]
    assert "8 of the run's 24 steps (33.3%)" in output and "only from step 16" in output


def test_replay_points_change_no_key_and_can_be_given_up_part_way(built, tmp_path, tiny_llama):
    trained = audited.builds(built, "train")
    built.set_tier(replay_points=5)
    built.build(Publish)
    assert audited.builds(built, "train") == trained

    project = ProjectFolder.create(tmp_path / "without", tiny_llama, num_epochs=4)
    with terminated_at(6):
        project.build(Publish)
    project.set_tier(replay_points=0)
    project.build(Publish)
    assert (project / FINAL / WEIGHTS).read_bytes() == (built / FINAL / WEIGHTS).read_bytes()
    assert not (stored(project, "train") / "replay").exists()
    assert replayed(project)["verdict"] == "no replay points"


def test_forgetting_a_row_deletes_the_points_and_the_next_model_is_replayed(built):
    row = (stored(built, "train") / "trained_ids.txt").read_text().split()[0]
    assert len(list(built.path.rglob("replay/step-*/*.pt"))) == 6
    assert command(built, "forget", row, "--yes")[0] == 0
    assert not list(built.path.rglob("*.pt"))
    built.build(Publish)
    assert replayed(built, "--steps", "1")["ok"]


def test_the_disk_check_counts_the_points(tiny_llama, monkeypatch):
    needed = []
    monkeypatch.setattr(preflight, "disk", lambda _, size, __: needed.append(size))
    for points in (0, 8):
        tier = Tier(model=str(tiny_llama), method="full", replay_points=points)
        shapes = skeleton(tiny_llama, tier)
        list(preflight.check_tier(tier, shapes, choose_runtime(tier), 16, tiny_llama))
    assert needed[1] - needed[0] == 8 * 12 * shapes.num_parameters()


def test_a_resumed_run_is_refused_without_room_for_its_points(tmp_path, tiny_llama, monkeypatch, capfd):
    project = ProjectFolder.create(tmp_path, tiny_llama, replay_points=0)
    with terminated_at(2):
        project.build(Publish)
    [checkpoint] = project.path.glob("results/store/train/*.work/checkpoints/step-2")
    usage = shutil.disk_usage(tmp_path)._replace(free=3 * sum(map(getsize, checkpoint.glob("*.pt"))))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    project.set_tier(replay_points=3)
    with pytest.raises(SystemExit):
        project.build(Publish)
    assert "the 4 replay points still to come" in capfd.readouterr().err
    project.set_tier(replay_points=2)
    assert len(list(project.build(Train).glob("replay/step-*"))) == 3


def test_a_default_replay_compares_weights_however_rare_their_digests(tmp_path, tiny_llama, monkeypatch):
    monkeypatch.setattr("tiertune.training.run.steps_between_digests", lambda *_: 1000)
    project = ProjectFolder.create(tmp_path, tiny_llama, num_epochs=9, replay_points=2)
    project.build(Publish)
    report = replayed(project, "--from-step", "13")
    assert report["ok"] and report["points"] == [0, 13, 26]
    assert [one["step"] for one in report["comparisons"] if one["of"] == "weights"] == [23]


def test_weights_are_hashed_more_rarely_the_more_of_them_are_trained():
    def interval(trained):
        return steps_between_digests(27 * 10**9, trained, 16_000, torch.device("cuda"))

    assert (interval(10**8), interval(27 * 10**9)) == (24, 6250)


def test_a_swapped_adapter_fails_whichever_point_is_drawn(built):
    with forging(built):
        for path in built.path.glob(f"results/**/{WEIGHTS}"):
            save_file({name: torch.ones_like(each) for name, each in load_file(path).items()}, path)
    report = replayed(built, "--steps", "1")
    assert (report["verdict"], differing(report)) == ("mismatch", [(16, "published")])


def test_an_adapter_that_is_scaled_otherwise_fails(built):
    with forging(built):
        for path in built.path.glob("results/**/adapter_config.json"):
            write_json(path, read_json(path) | {"lora_alpha": 800})
    assert differing(replayed(built, "--steps", "1")) == [(16, "published")]


def test_other_weights_beside_the_published_ones_fail(built):
    with forging(built):
        for folder in (stored(built, "publish"), built / FINAL):
            (folder / "README.md").rename(folder / "adapter_model.bin")
        for path in (
            stored(built, "publish") / "provenance.json",
            built / FINAL / "provenance/publish.tier1.json",
            built / "results/store/receipts/publish.tier1.json",
            built / FINAL / "SHA256SUMS",
        ):
            path.write_text(path.read_text().replace("README.md", "adapter_model.bin"))
    assert [fault["path"] for fault in replayed(built, "--steps", "1")["faults"]] == [
        f"{FINAL}/adapter_model.bin"
    ]


@pytest.mark.parametrize("part", ["parameters.pt", "state.pt"])
def test_a_rewritten_checkpoint_fails_the_stretches_on_both_sides(built, part):
    path = stored(built, "train") / "replay/step-4" / part
    with forging(built):
        kept = torch.load(path)
        tensors = kept if part == "parameters.pt" else kept["optimizer"]["state"][0]
        tensors[list(tensors)[-1]].mul_(1.01)
        torch.save(kept, path)
    assert differing(replayed(built, "--from-step", "0", "--steps", "4")) == [(4, "checkpoint")]
    assert (8, "checkpoint") in differing(replayed(built, "--from-step", "4", "--steps", "4"))
    assert replayed(built, "--from-step", "8", "--steps", "4")["ok"]


def test_a_checkpoint_that_is_no_checkpoint_is_named(built):
    with forging(built):
        (stored(built, "train") / "replay/step-12/state.pt").write_bytes(b"nothing")
    status, output = command(built, "replay", FINAL, "--steps", "1")
    assert status == 1 and "step-12 is not a checkpoint of this run" in output


def test_an_altered_example_fails_however_far_the_lie_is_carried(built):
    """The run learnt one answer. Its corpus, then its tokens, then its digests are made to show another."""
    corpus = stored(built, "curate")
    rows = built.jsonl(corpus / "train.jsonl")
    rows[5]["messages"][-1]["content"] = "Stage: unknown"
    with forging(built):
        for path in (corpus / "train.jsonl", built / "results/data/train.jsonl"):
            write_jsonl(path, rows)
    [fault] = replayed(built, "--steps", "1")["faults"]
    assert fault["problem"] == f"is not what the corpus encodes to, from row {rows[5]['id']} on"
    assert_quotes_no_row(command(built, "replay", FINAL)[1])

    with forging(built):
        shutil.rmtree(tokens := stored(built, "encode") / "train")
        write_examples(tokens, encoded(built, rows))
    [fault] = replayed(built, "--steps", "1")["faults"]
    assert fault["path"].endswith("replay/steps.jsonl")

    examples, train = Examples(tokens), stored(built, "train")
    sampler, digests = (
        Sampler(examples.ids, built.job(Train).tier, 42),
        built.jsonl(train / "replay/steps.jsonl"),
    )
    for row in digests:
        row["examples"] = examples_digest([examples[at] for at in sampler.positions(row["step"])])
    with forging(built):
        write_jsonl(train / "replay/steps.jsonl", digests)
    report = replayed(built, *WHOLE_RUN)
    first_use = next(step for step in range(1, 5) if 5 in sampler.positions(step))
    assert (report["verdict"], differing(report)[0]) == ("mismatch", (first_use, "metrics"))


def encoded(project, rows):
    encoder = Encoder(load_prompts(project / "model", project.job(Train).tier))
    return [example for row in rows for example in encoder.encode(Record(**row)).examples]


def test_a_row_that_is_kept_off_the_list_of_trained_ones_fails(built):
    built.set_tier(max_steps=2)
    built.build(Publish)
    path = built.build(Train) / "trained_ids.txt"
    with forging(built):
        path.write_text("".join(path.read_text().splitlines(keepends=True)[1:]))
    assert replayed(built)["faults"][0]["problem"] == "does not list the rows that the steps hold"


@pytest.mark.parametrize(
    "name", ["model/model.safetensors", f"{FINAL}/metrics.jsonl", "results/store/*/*/replay/step-12/state.pt"]
)
def test_a_file_that_does_not_match_its_checksum_is_named(built, name):
    [path] = built.path.glob(name)
    audited.flip_byte(path)
    assert [built / fault["path"] for fault in replayed(built)["faults"]] == [path]


def test_on_other_hardware_a_difference_is_measured_and_nothing_is_claimed(built, monkeypatch):
    clip = torch.nn.utils.clip_grads_with_norm_
    monkeypatch.setattr("tiertune.chain.environment._cpu_name", lambda: "Another CPU")
    monkeypatch.setattr(
        torch.nn.utils, "clip_grads_with_norm_", lambda each, limit, norm: clip(each, limit, norm * 1.0001)
    )
    report = replayed(built, "--steps", "1")
    assert (report["ok"], report["verdict"]) == (False, "unknown")
    assert report["unlike"][0].endswith("to Another CPU")
    assert report["comparisons"][-1]["of"] == "published" and 0 < report["comparisons"][-1]["distance"] < 1e-4
    text = "\n".join(replay_lines(report))
    assert "NO MATCH" in text and "relative distance" in text and "OK" not in text


@pytest.mark.skipif(
    not torch.backends.cpu.get_cpu_capability().startswith("AVX"),
    reason="this machine has no instructions to go without",
)
@pytest.mark.system
def test_a_cpu_of_the_same_name_with_other_instructions_is_other_hardware(built, monkeypatch):
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "default")
    done = built.tiertune("replay", FINAL, "--steps", "1", check=False)
    assert done.returncode == 1 and "NO MATCH" in done.stdout and "relative distance" in done.stdout
    assert "may explain it: the CPU's instructions went from AVX" in done.stdout
