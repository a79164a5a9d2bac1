"""A tier with images, from its report to its exports, against plain transformers on the merged model."""

import base64
import io
import re
import shutil
import tempfile

import numpy as np
import pytest
import torch
from peft import PeftModel
from PIL import Image
from transformers import AutoModelForImageTextToText

import tiertune
from support import audited, bundles
from support.audited import FINAL, answer, command
from support.llama_cpp import require_llama_cpp
from support.pictures import saved
from support.project import ProjectFolder
from support.vision import own_inputs, own_processor, tiny_vision_model
from tiertune.evaluation.outcomes import Outcome, Pair
from tiertune.evaluation.pages import thumbnails
from tiertune.files import files_under
from tiertune.jobs.evaluation import Compare, Evaluate, Predict
from tiertune.jobs.export import Convert, Merge
from tiertune.jobs.quantized import Quantize

MERGED, PAGE = "results/tier1/merged", "results/tier1/eval/report.html"
QUESTION, NEW_TOKENS = "What is the stage?", 10
DARK, BRIGHT = "Stage: I", "Stage: IV"


def scan(number):
    """Only its brightness tells the stage. Its grain is its own, and it is above the tier's limit."""
    low, size = 190 * (number % 2), (32 + 8 * (number % 3), 48, 3)
    return Image.fromarray(np.random.default_rng(number).integers(low, low + 64, size, np.uint8))


def create(folder, kind, **tier):
    rows = [
        {"question": QUESTION, "scan": f"{number}.png", "stage": (DARK, BRIGHT)[number % 2]}
        for number in range(32)
    ]
    rows += [
        {"question": f"What is the stage of case {number}?", "stage": "Stage: II"} for number in range(8)
    ]
    settings = {"max_image_pixels": 256, "gradient_accumulation": 1, "num_epochs": 10, "replay_points": 2}
    project = ProjectFolder.create(folder, tiny_vision_model(kind), rows, **settings | tier)
    (project / "scans").mkdir()
    for number in range(32):
        scan(number).save(project / f"scans/{number}.png")
    with project.config() as config:
        templates = {"prompt": "{question}", "response": "{stage}", "image": "scans/{scan}"}
        config["data"] |= {"eval_fraction": 0.3, "remove_near_duplicates": False}
        config["data"]["sources"]["cases"] |= templates
        config["evaluation"] = {"max_new_tokens": NEW_TOKENS}
    project.build(Evaluate)
    project.build(Merge)
    return project


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    """QLoRA, so its tower is in 4 bits. Tests must not change its results."""
    return create(tmp_path_factory.mktemp("qwen"), "qwen")


@pytest.fixture(scope="module")
def idefics3(tmp_path_factory):
    return create(tmp_path_factory.mktemp("idefics3"), "idefics3", method="lora", train_vision=True)


@pytest.fixture(params=["qwen", "idefics3"])
def either(request):
    return request.getfixturevalue(request.param)


class Plain:
    def __init__(self, folder, model=None):
        self.model = model or AutoModelForImageTextToText.from_pretrained(folder)
        self.processor = own_processor(folder)

    def answer(self, messages, files):
        inputs = own_inputs(self.processor, messages, files)
        stop = self.processor.tokenizer.eos_token_id
        tokens = self.model.generate(**inputs, do_sample=False, max_new_tokens=NEW_TOKENS, eos_token_id=stop)
        return self.processor.decode(
            tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True
        ).strip()

    @torch.no_grad()
    def loss(self, messages, files, reply):
        """Summed over the reply and its stop token."""
        start = own_inputs(self.processor, messages, files)["input_ids"].shape[1]
        inputs = own_inputs(self.processor, [*messages, turn(reply, "assistant")], files)
        logits, tokens = self.model(**inputs).logits[0, start - 1 : -1], inputs["input_ids"][0, start:]
        return float(torch.nn.functional.cross_entropy(logits, tokens, reduction="sum"))


def turn(content, role="user"):
    return {"role": role, "content": content}


def held_out(project):
    """Each row's question, its images and what the evaluation found."""
    for row in project.jsonl("results/tier1/eval/predictions.jsonl"):
        files = [project / "results/data/images" / name for name in row.get("images", ())]
        yield [turn(row["prompt"])], files, row


def shown(page):
    return [base64.b64decode(text) for text in re.findall(r'<img src="data:image/jpeg;base64,([^"]+)', page)]


def test_the_tier_learns_what_only_the_image_tells_and_its_merged_model_answers_alike(either):
    plain, rows = Plain(either / MERGED), list(held_out(either))
    assert {row["reference"] for *_, row in rows} == {DARK, BRIGHT, "Stage: II"}
    for messages, files, row in rows:
        assert row["tuned"]["answer"] == plain.answer(messages, files) == row["reference"]
        expected = plain.loss(messages, files, row["reference"])
        assert row["tuned"]["loss_sum"] == pytest.approx(expected, rel=1e-3)
    assert either.json(f"{MERGED}/export.json")["mean_divergence"] < 1e-6


def test_the_base_is_measured_without_the_towers_adapter_and_the_card_loads_the_tuned_model(idefics3):
    final, [(messages, files, row), *_] = idefics3 / FINAL, (each for each in held_out(idefics3) if each[1])
    base = AutoModelForImageTextToText.from_pretrained(tiny_vision_model("idefics3"))
    found = {"base": Plain(final, base).loss(messages, files, row["reference"])}
    found["tuned"] = Plain(final, PeftModel.from_pretrained(base, final)).loss(
        messages, files, row["reference"]
    )
    assert found == pytest.approx({side: row[side]["loss_sum"] for side in found}, rel=1e-3)
    assert "base with `transformers.AutoModelForImageTextToText`" in (final / "README.md").read_text()


def test_a_merge_that_leaves_the_tower_out_fails_its_own_check(qwen, tmp_path, monkeypatch):
    from tiertune.export import merging

    project, whole = audited.copy(qwen, tmp_path / "own"), merging.merged_tensors
    for folder in ("results/store/merge", MERGED):
        shutil.rmtree(project / folder)
    monkeypatch.setattr(merging, "merged_tensors", lambda *arguments, saw_images: whole(*arguments))
    with pytest.raises(SystemExit):
        project.build(Merge)
    assert "does not behave like the trained model" in (project / "results/logs/merge.tier1.log").read_text()


def test_choices_and_recitation_see_the_images(qwen, tmp_path, monkeypatch):
    project = audited.copy(qwen, tmp_path / "own")
    for module in ("likelihood", "evaluator"):
        monkeypatch.setattr(f"tiertune.evaluation.{module}.MIN_ANSWER_TOKENS", 2)
    with project.config() as config:
        label = {"pattern": r"(Stage: \w+)", "choices": [DARK, BRIGHT, "Stage: II"]}
        config["evaluation"] = {"label": label, "max_generated_rows": 0, "memorisation": True}
    project.build(Evaluate)
    for (*_, row), (*_, before) in zip(held_out(project), held_out(qwen), strict=True):
        assert row["tuned"]["label"] == row["reference"]
        assert row["tuned"]["loss_sum"] == pytest.approx(before["tuned"]["loss_sum"], rel=1e-3)
    recited = project.json(project.build(Predict) / "asked.json")["recited"]
    assert {*recited["train"].values(), *recited["eval"].values()} == {True}


def test_predict_answers_each_row_by_its_own_image_and_names_those_it_cannot_read(either, tmp_path, predict):
    (tmp_path / "scans").mkdir()
    for number in (100, 101):
        scan(number).save(tmp_path / f"scans/{number}.png")
    (tmp_path / "scans/cut.png").write_bytes(saved(scan(1))[:200])
    names = ("100.png", "101.png", "cut.png", "absent.png", "100.png")
    (tmp_path / "rows.csv").write_text("question,scan\n" + "".join(f"{QUESTION},{name}\n" for name in names))
    rows = predict(either, str(tmp_path / "rows.csv"))
    assert [row["answer"] for row in rows] == [DARK, BRIGHT, None, None, DARK]
    assert "cut.png is damaged" in rows[2]["error"] and "absent.png is not there" in rows[3]["error"]
    assert not list(either.path.glob(".answers*"))

    first = either.json("answers.jsonl.json")["input"]
    scan(103).save(tmp_path / "scans/100.png")
    assert predict(either, str(tmp_path / "rows.csv"))[0]["answer"] == BRIGHT
    second = either.json("answers.jsonl.json")["input"]
    assert {key for key in first if first[key] != second[key]} == {"images_sha256"}


def test_load_takes_a_path_bytes_or_an_image_and_keeps_no_copy(qwen, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    model, path = tiertune.load(qwen / FINAL), qwen / "scans/1.png"
    images = [path, str(path), saved(scan(100)), scan(101)]
    for fields in (("question", "scan"), ("prompt", "image")):
        prompts = [dict(zip(fields, (QUESTION, image), strict=True)) for image in images]
        assert model.predict(prompts) == [BRIGHT, BRIGHT, DARK, BRIGHT]
    chats = [
        [turn([{"type": "image", "image": image}, {"type": "text", "text": QUESTION}])] for image in images
    ]
    assert model.predict([*chats, "What is the stage of case 3?"]) == [
        BRIGHT,
        BRIGHT,
        DARK,
        BRIGHT,
        "Stage: II",
    ]
    assert not list(tmp_path.rglob("*.png"))

    with pytest.raises(tiertune.UserError, match=r"prompts\[0\] cannot be answered: .* is not there"):
        model.predict([{"prompt": QUESTION, "image": "absent.png"}])
    typed = f"<img>{path}</img>{QUESTION}"
    for prompt in (typed, [turn(typed)], {"question": typed, "scan": None}):
        with pytest.raises(tiertune.UserError, match="opens no file"):
            model.predict([prompt])


def chat(project, monkeypatch, *lines, stderr=True):
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(lines)))
    monkeypatch.setattr("tiertune.cli.serving.go_offline", lambda: None)
    return command(project, "chat", "--max-new-tokens", str(NEW_TOKENS), stderr=stderr)


def test_chat_keeps_each_image_with_its_turn(either, monkeypatch):
    asked, files = turn(f"<image>{QUESTION}"), [either / f"scans/{number}.png" for number in (0, 1)]
    second = Plain(either / MERGED).answer([asked, turn(DARK, "assistant"), asked], files)
    lines = ["/image scans/0.png", QUESTION, f"/image '{files[1]}'", QUESTION, "/new"]
    status, answers = chat(either, monkeypatch, *lines, "/image scans/1.png", QUESTION, stderr=False)
    assert (status, answers) == (0, f"{DARK}\n{second}\n{BRIGHT}\n")


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["/image absent.png"], "absent.png is not there"),
        (["/image"], "Name the image's file"),
        (["/image scans/0.png", "<image> or <image>?"], "1 images for 2 <image> marks"),
    ],
)
def test_chat_says_why_it_cannot_take_an_image(idefics3, monkeypatch, lines, cause):
    status, output = chat(idefics3, monkeypatch, *lines)
    assert (status, cause in output) == (1, True), output


def test_a_text_only_tier_refuses_an_image_and_never_answers_without_it(chatting, predict, monkeypatch):
    scan(0).save(chatting / "0.png")
    chatting.write_rows([{"prompt": QUESTION, "image": "0.png"}, {"prompt": QUESTION}], "rows.jsonl")
    refused, answered = predict(chatting, "rows.jsonl")
    assert (refused["answer"], "reads only text" in refused["error"], bool(answered["answer"])) == (
        None,
        True,
        True,
    )
    status, output = chat(chatting, monkeypatch, "/image 0.png", QUESTION)
    assert (status, "reads only text" in output) == (1, True)


def test_the_report_shows_each_rows_own_image(qwen):
    page = (qwen / PAGE).read_text()
    by_id = {row["id"]: files for _, files, row in held_out(qwen)}
    rows = page.split('<details class="row')[1:]
    assert len(rows) == len(by_id) and "&lt;image&gt;" not in "".join(
        each.partition("</summary>")[0] for each in rows
    )
    for row in rows:
        [files] = (files for name, files in by_id.items() if name in row)
        for thumbnail, file in zip(shown(row), files, strict=True):
            small, whole = (
                np.asarray(Image.open(each).convert("L")) for each in (io.BytesIO(thumbnail), file)
            )
            assert np.corrcoef(small.ravel(), whole.ravel())[0, 1] > 0.5


def test_thumbnails_stop_at_the_pages_limit(tmp_path, monkeypatch):
    scan(0).resize((2000, 1000)).save(tmp_path / "0.png")
    outcome = Outcome(1.0, 1, 1)
    pairs = [
        Pair(str(row), str(row), "cases", outcome, outcome, images=["0.png"] * count)
        for row, count in enumerate((6, 1, 1))
    ]
    [source] = thumbnails.Thumbnails(pairs, tmp_path).of(pairs[1])
    assert Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2]))).size == (144, 72)
    monkeypatch.setattr(thumbnails, "MOST_BYTES", 5 * len(source))
    assert [len(thumbnails.Thumbnails(pairs, tmp_path).of(pair)) for pair in pairs] == [4, 1, 0]


def traces(project, name):
    """The forms in which a stored image can occur: its file and its thumbnail."""
    stored = project / "results/data/images" / name
    thumbnail = thumbnails._data_uri(stored).partition(",")[2].encode()
    return {"file": stored.read_bytes(), "thumbnail": thumbnail}


def found_in(project, forms):
    """By form. The user's own files are theirs to delete."""
    files = {name: path for name, path in files_under(project.path).items() if not name.startswith("scans/")}
    contents = {name: path.read_bytes() for name, path in files.items()}
    return {form: [name for name in contents if part in contents[name]] for form, part in forms.items()}


@pytest.mark.parametrize("split", ["train", "eval"])
def test_forget_leaves_no_byte_of_her_image_or_its_thumbnail(qwen, tmp_path, split):
    project = audited.copy(qwen, tmp_path / "own")
    project.build(Compare, "all")
    hers = next(row for row in project.jsonl(f"results/data/{split}.jsonl") if row.get("images"))
    forms = traces(project, hers["images"][0])
    before = found_in(project, forms)
    assert len(before["file"]) > 2 and (PAGE in before["thumbnail"]) == (split == "eval")

    report = answer(project, "forget", hers["id"], "--yes")
    assert any(line.startswith("the image in scans/") for line in report["not_reached"])
    assert not any(found_in(project, forms).values())
    project.set_tier(max_steps=1)
    project.build(Evaluate)
    assert shown((project / PAGE).read_text()) and not any(found_in(project, forms).values())
    assert answer(project, "verify", FINAL)["ok"]


def test_a_bundle_and_the_models_hold_no_pixels(qwen, tmp_path):
    for model in (FINAL, MERGED):
        assert command(qwen, "bundle", model, tmp_path / "out.zip")[0] == 0
        assert "results.json" in " ".join(bundles.read(tmp_path / "out.zip"))
        content = bundles.every_byte(tmp_path / "out.zip")
        content += b"".join(path.read_bytes() for path in files_under(qwen / model).values())
        assert not re.search(rb"\x89PNG\r|JFIF\0|data:image|iVBORw0KGgo|/9j/4AAQ", content)
        assert not re.search(rb"scans/\d+\.png", content)


def test_a_gguf_says_that_it_cannot_carry_the_tower(qwen, idefics3, tmp_path):
    project = audited.copy(qwen, tmp_path / "qwen")
    project.build(Convert)
    assert "cannot carry the vision tower" in project.json("results/tier1/model.gguf.json")["warning"]
    assert "Warning: model.gguf cannot carry" in (project / "results/logs/convert.tier1.log").read_text()
    status, output = command(project, "bundle", "results/tier1/model.gguf", "out.zip")
    assert (status, "cannot carry the vision tower" in output) == (0, True)
    assert b"cannot carry the vision tower" in bundles.read(project / "out.zip")["README.md"]

    project = audited.copy(idefics3, tmp_path / "idefics3")
    with pytest.raises(SystemExit):
        project.build(Convert)
    assert "cannot carry its vision tower" in (project / "results/logs/convert.tier1.log").read_text()


@pytest.mark.system
def test_a_quantized_file_is_refused_since_it_could_not_be_scored(qwen, tmp_path):
    require_llama_cpp()
    project = audited.copy(qwen, tmp_path / "own")
    with project.config() as config:
        config["export"] = {"quantize": ["Q8_0"]}
    with pytest.raises(SystemExit):
        project.build(Quantize, "tier1.Q8_0")
    [log] = project.path.glob("results/logs/quantize.*")
    assert "cannot carry the vision tower" in log.read_text()
