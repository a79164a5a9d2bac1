"""A config that no one could mean gets one short error, and its text stays text wherever it is shown."""

import logging
import resource
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt

from support.audited import command
from support.corpora import qa
from support.project import ProjectFolder
from tiertune import markdown
from tiertune.config import Tier, load_config
from tiertune.config.data import Data, Reading
from tiertune.config.evaluation import Bound, Evaluation, Label
from tiertune.config.export import Export
from tiertune.config.tier import Training
from tiertune.config.tokens import LossWeights, Tokens
from tiertune.config.unkeyed import UNKEYED
from tiertune.jobs.training import Publish
from tiertune.logs import start_logging

CONFIG = "data: {sources: {notes: {path: notes.csv}}}\ntiers: {tier1: {model: m}}\n"
NOBODY = "~no-such-user"
KEYED = (Reading, Data, Tokens, LossWeights, Training, Evaluation, Label, Bound, Export)


def doubling(shape, levels):
    lines = (f"a{n + 1}: &a{n + 1} {shape.replace('@', f'*a{n}')}\n" for n in range(levels))
    return "a0: &a0 {x: 1}\n" + "".join(lines)


HARD = {
    "aliases": (doubling("[@, @, @]", 25) + CONFIG + "project: *a25", "aliases expand"),
    "merges": (doubling("{<<: [@, @, @, @]}", 14) + CONFIG, "aliases expand"),
    "a long text, often": (f"a: &a {'x' * 10**5}\nproject: [{'*a, ' * 10**4}]", "aliases expand"),
    "itself": (CONFIG + "project: &a [*a]", "line 3: an alias stands inside"),
    "deep": (CONFIG + "project: " + "[" * 10**5, "line 3: values are nested"),
    "deep by aliases": (doubling("[@]", 3000), "values are nested"),
    "large": ("#" * 2**21, "larger than the 1 MiB"),
    "date": (CONFIG + "project: 2025-02-30", "line 3: '2025-02-30' is no possible date"),
    "zone": (CONFIG + "project: 2025-02-03 10:00:00 +99", "is no possible date"),
    "true date": (CONFIG + "project: 2025-02-03", "YAML read this as 2025-02-03. Put the text in quotes"),
    "digits": (CONFIG + "seed: 0x" + "f" * 10**4, "is no possible int"),
    "base 60": (CONFIG + "seed: 1" + ":59" * 10**5, "is no possible int"),
    "tag": (CONFIG + "strict: !!bool perhaps", "is no possible bool"),
    "tagged list": (CONFIG + "export: !!map [1]", "line 3"),
    "escape": (CONFIG + 'project: "\\UFFFFFFFF"', "is not YAML"),
    "half a character": (CONFIG + 'project: "\\ud800"', "line 3"),
    "many mistakes": (CONFIG + f"evaluation: {{benchmarks: [{'1, ' * 999}]}}", "And 994 more"),
    "a long value": (CONFIG + "seed: " + "x" * 10**5, "seed: "),
    "null": (CONFIG.replace("notes.csv", '"a\\0"'), "null character"),
    "source": (CONFIG.replace("notes.csv", f"{NOBODY}/a.csv"), f"notes.path: '{NOBODY}' is no user's home"),
    "model": (CONFIG.replace("model: m", f"model: {NOBODY}"), "tier1.model: "),
    "template": (CONFIG.replace(": m}", f": m, chat_template: {NOBODY}/t}}"), "tier1.chat_template: "),
    "container": (CONFIG + f"container: {NOBODY}/a.sif", "container: "),
    "key": (CONFIG + f"signing_key: ./{NOBODY}", "signing_key: "),
}
LOAD_EACH = """
import pathlib
from tiertune.config import load_config
from tiertune.errors import UserError
for path in sorted(pathlib.Path().glob("*.yaml")):
    try:
        load_config(path)
    except UserError as error:
        print(error)
"""


def test_each_gets_one_short_error_under_a_cap_on_memory_and_time(tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (2**29, 2**29))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    for number, (text, _) in enumerate(HARD.values()):
        (tmp_path / f"{number:02}.yaml").write_text(text)
    done = subprocess.run(
        [sys.executable, "-c", LOAD_EACH], cwd=tmp_path, preexec_fn=cap, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
    for (name, (_, cause)), line in zip(HARD.items(), done.stdout.splitlines(), strict=True):
        assert cause in line and len(line) < 600, name


def test_aliases_merges_and_escaped_emoji_mean_what_they_say(tmp_path):
    (tmp_path / "config.yaml").write_text(
        'project: "\\ud83d\\ude00"\ndata: {sources: {notes: {path: ~/notes.csv}}}\n'
        "tiers: {a: &a {model: m, lora_r: 2}, b: &b {<<: *a, lora_r: 4}, c: {<<: *b}}"
    )
    config = load_config(tmp_path / "config.yaml")
    assert (config.project, [tier.lora_r for tier in config.tiers.values()]) == ("\U0001f600", [2, 4, 4])


def test_a_changed_default_shows_in_the_key():
    class NextRelease(Tier):
        lora_r: int = 8
        max_steps: int | None = 100

    assert NextRelease(model="m").changes(Training) == {"lora_r": 8, "max_steps": 100}
    assert NextRelease(model="m", lora_r=16, max_steps=None).changes(Training) == {}


@pytest.mark.parametrize("section", KEYED)
def test_every_setting_with_a_default_has_its_entry_in_unkeyed(section):
    """Or else adding it would change every key."""
    fields = section.model_fields.items()
    defaulted = {name for name, field in fields if not field.is_required() and field.default is not None}
    assert defaulted <= UNKEYED[section.__name__].keys()


def test_nested_settings_are_keyed_as_the_first_release_keyed_them():
    tier = Tier(model="m", loss_weights={"answer": 2, "reasoning": 1})
    assert tier.changes(Tokens) == {"loss_weights": {"answer": 2.0}}
    given = {"label": {"pattern": "(a)"}, "gates": [{"metric": "loss", "at_most": 2.0}]}
    assert Evaluation(**given).changes() == given


TEXTS = [
    "<script>alert(1)</script>",
    "![x](http://127.0.0.1/x) [y](z) <http://127.0.0.1>",
    "a | b \\| `c` *d* _e_ __f__ ~~g~~ $h$ &lt; \\",
    "one\n\n# two\n---\n``` #",
]


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize("write", [markdown.text, markdown.code])
def test_markdown_shows_the_text_and_nothing_else(text, write):
    parser = MarkdownIt().enable(["table", "strikethrough"])
    _, inline, _ = parser.parse(f"# {write(text)}")
    assert {token.type for token in inline.children} <= {"text", "code_inline"}
    assert "".join(token.content for token in inline.children) == " ".join(text.split())


def test_ordinary_text_is_written_as_it_is():
    assert markdown.text("my_notes 2.0: CC BY-NC-SA (Zürich)") == "my_notes 2.0: CC BY-NC-SA (Zürich)"


def test_the_card_and_the_commands_show_config_and_data_as_text(tmp_path, tiny_llama):
    code = "\x1b]0;title\x07\x9b2J"
    rows = [qa(f"Which {code} is it?", f"This {code} one")]
    project = ProjectFolder.create(tmp_path / "project", tiny_llama, rows, max_steps=1)
    (project / "cases.jsonl").rename(project / f"a{code}.jsonl")
    with project.config() as config:
        config["project"] = TEXTS[0] + TEXTS[3]
        config["data"]["sources"]["cases"] = {
            "path": "a*.jsonl",
            "licence": TEXTS[1] + code,
            "split": "train",
        }
    card = (project.build(Publish) / "README.md").read_text()
    page = MarkdownIt().enable("table").render(card)
    assert page.count("<h1>") == 1 and not any(part in page for part in ("<script", "<img", "<a ", "\x1b"))

    (project / f"a{code}.jsonl").write_text("")
    shown = [command(project, "verify")[1], command(project, "trace", "Which")[1]]
    project.write_rows(rows, f"a{code}.jsonl")
    shown.append(command(project, "show-tokens")[1])
    for output in shown:
        assert r"\x1b]0;title\x07\x9b2J" in output and not set(output) & set("\x1b\x07\x9b")


def test_a_log_spells_escape_codes_out(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    start_logging(tmp_path / "job.log")
    logging.getLogger("tiertune.any").warning("column %s", "a\x1b[2J\rb\udcff")
    start_logging()
    for shown in (capsys.readouterr().err, (tmp_path / "job.log").read_text()):
        assert shown.endswith("column a\\x1b[2J\\rb\\udcff\n")
