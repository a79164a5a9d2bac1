"""What makes encoding quick changes no byte."""

import random
from itertools import pairwise

import pytest
from jinja2.exceptions import SecurityError
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from support.chat_families import FAMILIES, assistant, call, family_prompts, family_tokenizer, user
from tiertune.chain import cores
from tiertune.errors import UserError
from tiertune.files import files_under, write_jsonl
from tiertune.modeling.prompts import splitting
from tiertune.modeling.prompts.rendering import compiled
from tiertune.modeling.prompts.text import TextTokenizer
from tiertune.tokens import splits
from tiertune.tokens.encoder import Encoder

PARTS = [*"aaAB1.'/é\u0301中<    \n\t\r\u00a0\u2003\x1c", "'s", "12", "yes", "The", "\n\n", "<m>", "<m>x"]


def texts(parts, count):
    draw = random.Random(0)
    return ["".join(draw.choices(parts, k=draw.randint(1, 40))) for _ in range(count)]


def trained(steps, added=("<m>",)):
    """Its merges cross every place where `steps` allow one."""
    core = Tokenizer(models.BPE())
    core.normalizer, core.pre_tokenizer = normalizers.NFC(), pre_tokenizers.Sequence(steps)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=900, initial_alphabet=alphabet, show_progress=False)
    core.train_from_iterator(texts(PARTS, 400), trainer)
    core.add_special_tokens(list(added))
    return PreTrainedTokenizerFast(tokenizer_object=core, chat_template="<m>")


def steps_of(rule):
    known = {"digits": pre_tokenizers.Digits(True), "gpt-2": pre_tokenizers.ByteLevel(False)}
    if rule[-1] == "gpt-2":
        return [known[step] for step in rule]
    return [
        pre_tokenizers.Split(Regex(rule[0]), "isolated"),
        pre_tokenizers.ByteLevel(False, use_regex=False),
    ]


def assert_remembers_rightly(tokenizer, parts):
    text = TextTokenizer(tokenizer)
    samples = texts(parts, 300)
    for before, sample in pairwise(samples):
        assert text.remembered_ids(sample).tolist() == tokenizer.encode(sample, add_special_tokens=False)
        assert text.ids_after(sample, before).tolist() == text.located(sample, after=before)[0]


@pytest.mark.parametrize("rule", splitting._RULES, ids=splitting._RULES.values())
def test_words_looked_up_one_by_one_are_the_tokens_of_the_whole_text(rule):
    tokenizer = trained(steps_of(rule))
    assert splitting.splits_between_words(tokenizer.backend_tokenizer)
    assert_remembers_rightly(tokenizer, PARTS)


@pytest.mark.parametrize(
    ("rule", "added"),
    [
        ((r"[^\n]+",), ["<m>"]),
        (("gpt-2",), [AddedToken("<m>", rstrip=True)]),
        (("gpt-2",), [AddedToken("<m>", lstrip=True)]),
        (("gpt-2",), ["<m>", "a a"]),
        (("gpt-2",), ["<m>", "a<"]),
    ],
)
def test_a_tokenizer_whose_tokens_span_words_or_markers_is_not_cut_there(rule, added):
    assert_remembers_rightly(trained(steps_of(rule), added), PARTS)


@pytest.mark.parametrize("family", ["qwen3.5", "llama3", "mistral", "phi3", "deepseek-r1"])
def test_turns_remembered_one_by_one_are_the_tokens_of_the_whole_chat(family):
    tokenizer = family_tokenizer(family)
    assert_remembers_rightly(tokenizer, [*"aA  \n", "yes", *tokenizer.get_added_vocab()])


@pytest.mark.parametrize("family", FAMILIES)
def test_a_template_renders_as_transformers_renders_it(family):
    tokenizer = family_tokenizer(family)
    chat = [user(" Q1"), assistant("<think>\nR\n</think>\n\nA1", "R1"), user("Q2")]
    if family.startswith("qwen"):
        chat += [assistant("", tool_calls=[call("find", drug="x")]), {"role": "tool", "content": "T"}]
    given = {"add_generation_prompt": True, "tools": None, "date_string": "26 Jul 2024"}
    ours = compiled(tokenizer.chat_template).render(tokenizer.special_tokens_map, messages=chat, **given)
    assert ours == tokenizer.apply_chat_template(chat, tokenize=False, **given)


@pytest.mark.parametrize(
    "source",
    [
        "{{ 'a'.__class__.__name__ }}",
        "{{ '{0.__class__.__name__}'.format('a') }}",
        "{{ messages[0].update(role='x') }}",
        "{% for turn in messages %}{{ loop._iterable.x }}{% endfor %}",
    ],
)
def test_a_template_stays_in_its_sandbox(source):
    with pytest.raises(SecurityError):
        compiled(source).render(messages=[user("Q")])


def test_worker_processes_give_the_bytes_and_errors_of_one_process(tmp_path, monkeypatch):
    chats = [
        [user(f"Q{n} " * (n % 50)), assistant(f"A{n}", "R1"), user("Q2"), assistant("A2")] for n in range(99)
    ]
    rows = [{"id": str(number), "source": "cases", "messages": chat} for number, chat in enumerate(chats)]
    write_jsonl(tmp_path / "rows", rows)

    def encoded(name):
        encoder = Encoder(family_prompts("chatml", max_seq_length=100))
        accounts = splits.encode_splits(
            dict.fromkeys(("train", "eval"), tmp_path / "rows"), encoder, tmp_path / name
        )
        files = {name: path.read_bytes() for name, path in files_under(tmp_path / name).items()}
        return files, [(account.statistics(), account.dropped) for account in accounts]

    alone = encoded("alone")
    assert alone[1][0][1], "some rows are too long"
    monkeypatch.setattr(splits, "_BLOCK_BYTES", 300)
    monkeypatch.setattr(cores, "usable_cores", lambda: 2)
    monkeypatch.setattr(Encoder, "encode", None)  # Only a new process can encode now.
    assert encoded("together") == alone
    rows[60]["messages"][1]["tool_calls"] = [call("find")]
    write_jsonl(tmp_path / "rows", rows)
    with pytest.raises(
        UserError, match="Row 60 of source 'cases': The chat template cannot render tool calls"
    ):
        encoded("failed")
