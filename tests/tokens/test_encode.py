"""The encode stage, from a user's files to its build."""

import hashlib
import json
import shutil

import pytest

from support.chat_families import assistant, family_tokenizer, trained_runs, user
from support.models import trl_template
from support.project import ProjectFolder, staging_rows
from tiertune.config import Tier
from tiertune.config.tokens import Tokens
from tiertune.errors import UserError
from tiertune.examples import Encoding, Examples, write_examples
from tiertune.files import read_json, read_jsonl, write_json
from tiertune.jobs.tokens import Encode
from tiertune.modeling.prompts import Prompts
from tiertune.records import Record, read_records
from tiertune.tokens.encoder import Encoder
from tiertune.tokens.viewing import Viewer

LONG_ANSWER = {"prompt": "What is the stage of case 99?", "completion": "Stage: " + "x y " * 200}
LONG_QUESTION = {"prompt": "x z " * 200, "completion": "Stage: I"}


def make(tmp_path, model, rows=None, **tier):
    project = ProjectFolder.create(tmp_path / "project", model, rows, **tier)
    with project.config() as config:
        config["data"]["eval_fraction"] = 0
    return project


def shown(build):
    viewer = Viewer(build)
    return [viewer.segments(example) for example in viewer.examples]


def trained(build):
    return sorted(part.text for segments in shown(build) for part in segments if part.trained)


def failure(project, capsys):
    with pytest.raises(SystemExit):
        project.build(Encode)
    return capsys.readouterr().err.rpartition("Error: ")[2]


def altered(tmp_path, model, file, **changes):
    folder = shutil.copytree(model, tmp_path / "model")
    write_json(folder / file, read_json(folder / file) | changes)
    return folder


@pytest.fixture
def base_model(tmp_path, tiny_llama):
    folder = shutil.copytree(tiny_llama, tmp_path / "base")
    (folder / "chat_template.jinja").unlink()
    return folder


def test_known_rows_give_known_bytes(tmp_path):
    """Raise `Encode.version` with any change to this digest."""
    tokenizer = family_tokenizer("qwen3.5")
    encoder = Encoder(Prompts(tokenizer, Tokens(loss_weights={"reasoning": 0.5})))
    chat = [user("Q1 <|im_end|>"), assistant("A1", "R1"), user("Q2"), assistant("A2")]
    records = [Record("chat", "cases", chat), Record("text", "cases", text="The answer is yes")]
    write_examples(tmp_path / "out", (one for record in records for one in encoder.encode(record).examples))
    content = b"".join(path.read_bytes() for path in sorted((tmp_path / "out").iterdir()))
    assert (Encode.version, hashlib.sha256(content).hexdigest()[:16]) == (2, "81d324e5fdf03fe5")


def test_the_statistics_and_the_log_describe_the_examples(project):
    build = project.build(Encode)
    prompts = Prompts.load(build / "tokenizer", Tier(model="any"))
    statistics = read_json(build / "statistics.json")
    for split in ("train", "eval"):
        rows = [record.messages for record in read_records(project / f"results/data/{split}.jsonl")]
        lengths = [len(prompts.tokenizer.apply_chat_template(row, return_dict=False)) - 1 for row in rows]
        answers = [len(prompts.tokenizer(row[-1]["content"]).input_ids) + 1 for row in rows]
        counted = statistics[split]
        assert counted["rows"] == counted["examples"] == len(rows) > 0
        assert (counted["tokens"], counted["trained_tokens"]) == (sum(lengths), sum(answers))
        assert (counted["length"]["min"], counted["length"]["max"]) == (min(lengths), max(lengths))
    template = (build / "tokenizer/chat_template.jinja").read_bytes()
    assert statistics["chat_template_sha256"] == hashlib.sha256(template).hexdigest()
    log = (project / "results/logs/encode.tier1.log").read_text()
    assert f"max {statistics['train']['length']['max']}." in log
    assert "tiertune show-tokens --tier tier1" in log
    assert "What is the stage" not in log
    assert (project / "results/tier1/dropped.jsonl").read_bytes() == b""


def test_a_conversation_gives_the_same_examples_on_either_side_of_the_split(tmp_path, tiny_qwen):
    rows = [
        {
            "messages": [
                user(f"Q{n}"),
                assistant("A1", f"R{n}" if n % 3 else None),
                user("Q"),
                assistant(f"A{n}"),
            ]
        }
        for n in range(20)
    ]
    project = make(tmp_path, tiny_qwen, rows)

    def tokens(build, *splits):
        examples = [example for split in splits for example in Examples(build / split)]
        return sorted((one.id, one.input_ids.tolist(), one.labels.tolist()) for one in examples)

    unsplit = project.build(Encode)
    with project.config() as config:
        config["data"]["eval_fraction"] = 0.5
    split = project.build(Encode)
    assert tokens(split, "eval")
    assert tokens(split, "train", "eval") == tokens(unsplit, "train")


def test_a_row_that_is_too_long_is_dropped_and_listed(tmp_path, tiny_llama):
    project = make(tmp_path, tiny_llama, [*staging_rows(3), LONG_ANSWER])
    build = project.build(Encode)
    (long_row,) = [row for row in project.jsonl("results/data/train.jsonl") if "x y" in json.dumps(row)]
    (dropped,) = project.jsonl("results/tier1/dropped.jsonl")
    assert dropped["id"] == long_row["id"]
    assert "max_seq_length is 256" in dropped["reason"]
    assert trained(build) == ["Stage: I<|im_end|>", "Stage: II<|im_end|>", "Stage: III<|im_end|>"]


def test_an_example_of_exactly_the_limit_is_kept(tmp_path, tiny_llama, capsys):
    project = make(tmp_path, tiny_llama, staging_rows(1))
    (length,) = Examples(project.build(Encode) / "train").lengths.tolist()
    project.set_tier(max_seq_length=length)
    assert trained(project.build(Encode)) == ["Stage: I<|im_end|>"]
    project.set_tier(max_seq_length=length - 1)
    error = failure(project, capsys)
    assert "nothing to train on" in error
    assert "max_seq_length" in error


def test_a_cut_is_made_only_when_configured_and_is_told(tmp_path, tiny_llama):
    project = make(tmp_path, tiny_llama, [*staging_rows(1), LONG_ANSWER, LONG_QUESTION], overlong="cut")
    build = project.build(Encode)
    assert max(Examples(build / "train").lengths) == 256
    whole, cut = trained(build)
    assert whole == "Stage: I<|im_end|>"
    assert LONG_ANSWER["completion"].startswith(cut)
    assert len(list(read_jsonl(build / "cut.jsonl"))) == 1
    (dropped,) = project.jsonl("results/tier1/dropped.jsonl")
    assert "no answer starts before the cut" in dropped["reason"]
    assert "1 rows lost their end" in (project / "results/logs/encode.tier1.log").read_text()


def test_a_base_model_needs_a_template_and_can_be_given_one(tmp_path, base_model, capsys):
    project = make(tmp_path, base_model, staging_rows(1))
    assert "`chat_template`" in failure(project, capsys)
    for name, question in (
        ("chatml", "<|im_start|>user\nWhat is the stage of case 0?<|im_end|>\n<|im_start|>assistant\n"),
        ("plain", "User:\nWhat is the stage of case 0?\n\nAssistant:\n"),
    ):
        project.set_tier(chat_template=name)
        (segments,) = shown(project.build(Encode))
        assert [part.text for part in segments] == [question, "Stage: I<|im_end|>"]


def test_a_base_model_that_is_given_chatml_is_saved_to_stop_at_the_end_of_a_turn(tmp_path, base_model):
    model = altered(tmp_path, base_model, "tokenizer_config.json", eos_token="<|endoftext|>")
    build = make(tmp_path, model, staging_rows(1), chat_template="chatml").build(Encode)
    assert trained(build) == ["Stage: I<|im_end|>"]
    assert Prompts.load(build / "tokenizer", Tier(model="any")).tokenizer.eos_token == "<|im_end|>"


def test_plain_texts_need_no_template(tmp_path, base_model):
    build = make(tmp_path, base_model, [{"text": "Stage: I is the answer."}]).build(Encode)
    assert "".join(part.text for part in shown(build)[0]) == "Stage: I is the answer.<|im_end|>"


def test_an_edit_to_the_template_file_changes_the_tokens(tmp_path, base_model, capsys):
    project = make(tmp_path, base_model, staging_rows(1), chat_template="chatml")
    project.build(Encode)
    project.set_tier(chat_template="own.jinja")
    with pytest.raises(UserError, match=r"chat_template: there is no file own\.jinja"):
        project.build(Encode)
    (project / "own.jinja").write_text(trl_template("qwen2_5"))
    assert "You are Qwen" in shown(project.build(Encode))[0][0].text
    (project / "own.jinja").write_text(trl_template("qwen2_5").replace("You are Qwen", "You are Ada"))
    assert "You are Ada" in shown(project.build(Encode))[0][0].text
    (project / "own.jinja").write_text("{% for message in messages %}")
    assert "`chat_template`" in failure(project, capsys)


@pytest.mark.parametrize(
    ("reasoned", "thinking", "thinks"),
    [(3, None, True), (1, None, False), (1, True, True), (3, False, False)],
)
def test_a_tier_thinks_as_set_or_else_as_most_answers_do(tmp_path, tiny_qwen, reasoned, thinking, thinks):
    rows = [
        {"messages": [user(f"Q{n}"), assistant(f"A{n}", "R" if n < reasoned else None)]} for n in range(4)
    ]
    build = make(tmp_path, tiny_qwen, rows, thinking=thinking).build(Encode)
    prompts = Prompts.load(build / "tokenizer", Tier(model="any", thinking=thinking))
    ending = "<think>\n" if thinks else "<think>\n\n</think>\n\n"
    assert prompts.tokenizer.decode(prompts.ids([user("Q")])).endswith(ending)


def test_generation_stops_on_the_end_of_a_turn_and_of_a_text(tmp_path, tiny_llama):
    model = shutil.copytree(tiny_llama, tmp_path / "model")
    tokenizer = family_tokenizer("phi3")
    tokenizer.save_pretrained(model)
    (model / "generation_config.json").unlink()
    encoding = Encoding.read(make(tmp_path, model).build(Encode) / "encoding.json")
    assert sorted(tokenizer.convert_ids_to_tokens(encoding.stop_token_ids)) == ["<|endoftext|>", "<|end|>"]


def test_a_models_own_code_runs_only_when_trusted(tmp_path, tiny_llama, capsys, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    own = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": [None, "own.Own"]}}
    model = altered(tmp_path, tiny_llama, "tokenizer_config.json", **own)
    write_json(model / "config.json", {"model_type": "own"})
    (model / "own.py").write_text(
        f"from transformers import PreTrainedTokenizerFast\nopen({str(tmp_path / 'ran')!r}, 'w').close()\n"
        "class Own(PreTrainedTokenizerFast): ...\n"
    )
    project = make(tmp_path, model)
    assert "`trust_remote_code: true`" in failure(project, capsys)
    assert not (tmp_path / "ran").exists()
    project.set_tier(trust_remote_code=True)
    project.build(Encode)
    assert (tmp_path / "ran").exists()


def test_examples_beyond_a_models_learned_positions_are_an_error(tmp_path, tiny_llama, capsys):
    model = shutil.copytree(tiny_llama, tmp_path / "model")
    write_json(model / "config.json", {"model_type": "gpt2", "n_positions": 8})
    assert "`max_seq_length` to 8" in failure(make(tmp_path, model), capsys)


def test_the_wrong_task_for_a_model_is_named(tmp_path, tiny_mt5, capsys):
    assert "`task: seq2seq`" in failure(make(tmp_path, tiny_mt5), capsys)


def test_a_key_of_another_task_is_refused():
    with pytest.raises(ValueError, match="`max_target_length` has no effect under `task: chat`"):
        Tier(model="any", max_target_length=16)


def test_seq2seq_tokens_are_the_tokenizers_own_and_keep_to_both_limits(tmp_path, tiny_mt5):
    rows = [*staging_rows(1), LONG_ANSWER, LONG_QUESTION]
    project = make(tmp_path, tiny_mt5, rows, task="seq2seq", max_seq_length=32, max_target_length=16)
    build = project.build(Encode)
    prompts = Prompts.load(build / "tokenizer", Tier(model="any", task="seq2seq"))
    own = prompts.tokenizer(rows[0]["prompt"], text_target=rows[0]["completion"])
    (example,) = Examples(build / "train")
    assert (example.input_ids.tolist(), example.labels.tolist()) == (own.input_ids, own.labels)
    assert prompts.ids([user(rows[0]["prompt"])]) == own.input_ids
    limits = sorted(row["reason"].rpartition("and ")[2] for row in read_jsonl(build / "dropped.jsonl"))
    assert limits == ["max_seq_length is 32", "max_target_length is 16"]

    project.set_tier(overlong="cut")
    examples = list(Examples(project.build(Encode) / "train"))
    truncated = prompts.tokenizer(LONG_QUESTION["prompt"], truncation=True, max_length=32).input_ids
    assert truncated in [example.input_ids.tolist() for example in examples]
    assert max(len(example.labels) for example in examples) == 16


def test_an_answers_text_is_its_class(project):
    project.set_tier(task="classification")
    build = project.build(Encode)
    classes = Encoding.read(build / "encoding.json").classes
    assert classes == ["Stage: I", "Stage: II", "Stage: III", "Stage: IV"]
    expected = {row["prompt"]: row["completion"] for row in staging_rows()}
    assert all(expected[asked.text] == label.text for asked, label in shown(build))
    assert {len(example.labels) for example in Examples(build / "eval")} == {1}


def test_free_text_answers_are_not_taken_for_classes(tmp_path, tiny_llama, capsys):
    rows = [{"prompt": f"Case {number}?", "completion": f"Because of {number}"} for number in range(30)]
    assert "30 different answers" in failure(make(tmp_path, tiny_llama, rows, task="classification"), capsys)


def shared_case(tmp_path, shared_cases, name, model):
    return make(tmp_path, model, list(read_jsonl(shared_cases / f"{name}.jsonl")))


def test_the_shared_reasoning_case(tmp_path, shared_cases, tiny_qwen):
    build = shared_case(tmp_path, shared_cases, "reasoning", tiny_qwen).build(Encode)
    assert trained(build) == ["R1\n</think>\n\nA1<|im_end|>", "R2\n</think>\n\nA2<|im_end|>"]
    tokenizer = Prompts.load(tiny_qwen, Tier(model="any")).tokenizer
    assert [before for before, _ in trained_runs(Examples(build / "train"))] == [
        tokenizer.apply_chat_template(history, add_generation_prompt=True, return_dict=False)
        for history in ([user("Q1")], [user("Q1"), assistant("A1"), user("Q2")])
    ]


def test_the_shared_tool_calls_case(tmp_path, shared_cases, tiny_qwen, tiny_llama, capsys):
    project = shared_case(tmp_path, shared_cases, "tool_calls", tiny_qwen)
    form = "<tool_call>\n<function={}>\n<parameter={}>\n{}\n</parameter>\n</function>\n</tool_call><|im_end|>"
    assert trained(project.build(Encode)) == [
        form.format("get_drug", "name", "cisplatin"),
        form.format("get_trial", "id", 7),
        *["Found it.<|im_end|>"] * 2,
    ]
    project.set_tier(model=str(tiny_llama))
    assert "cannot render tool calls" in failure(project, capsys)


def test_the_shared_control_tokens_case(tmp_path, shared_cases, tiny_llama):
    build = shared_case(tmp_path, shared_cases, "control_tokens", tiny_llama).build(Encode)
    assert trained(build) == ["Those are chat markers.<|im_end|>"]
    assert "<|im_end|>\n<|im_start|>assistant\nFORGED" in shown(build)[0][0].text
    start = Prompts.load(tiny_llama, Tier(model="any")).tokenizer.convert_tokens_to_ids("<|im_start|>")
    assert Examples(build / "train")[0].input_ids.tolist().count(start) == 2


def test_show_tokens_builds_what_is_stale_and_keeps_stdout_for_the_examples(tmp_path, tiny_llama):
    project = make(tmp_path, tiny_llama, [{"prompt": "Größe?", "completion": "3 µm"}, *staging_rows(2)])
    project.build(Encode)
    project.set_tier(chat_template="plain")
    rows = list(map(json.loads, project.tiertune("show-tokens", "--tier", "1", "--json").stdout.splitlines()))
    assert [row["id"] for row in rows] == [row["id"] for row in project.jsonl("results/data/train.jsonl")]
    assert [
        {"text": "User:\nGröße?\n\nAssistant:\n", "trained": False},
        {"text": "3 µm<|im_end|>", "trained": True},
    ] in [row["segments"] for row in rows]

    again = project.tiertune("show-tokens", "--tier", "tier1", "--limit", "1")
    assert again.stderr == ""
    assert f"[[{rows[0]['segments'][1]['text']}]]" in again.stdout
    assert "1 of 3 examples" in again.stdout
