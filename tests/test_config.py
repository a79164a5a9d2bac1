"""The config is read as people save it, and a mistake in it is named."""

import re

import pytest

from support.project import CHECKOUT
from tiertune.config import Tier, load_config
from tiertune.config.reference import reference
from tiertune.config.tier import Training
from tiertune.errors import UserError

CONFIG = """\
project: Zürich
data:
  sources:
    notes: {path: notes.csv}
tiers:
  tier1:
    model: some/model
    learning_rate: 1e-4
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_any_editors_file_gives_the_same_config(tmp_path, encoding, newline):
    (tmp_path / "config.yaml").write_text(CONFIG, encoding=encoding, newline=newline)
    config = load_config(tmp_path / "config.yaml")
    assert (config.project, config.tiers["tier1"].learning_rate) == ("Zürich", 0.0001)
    assert config.tier_name("1") == config.tier_name("tier1") == "tier1"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (CONFIG + "    lora_rank: 8", "tiers.tier1: unknown key 'lora_rank'. Did you mean 'lora_r'?"),
        (CONFIG + "    learning_rate: 1e-3", "line 9: 'learning_rate' is set twice"),
        (CONFIG + "    precision: fp16", "tiers.tier1.precision: fp16 overflows"),
        (CONFIG + "    num_epochs: 0", "tiers.tier1.num_epochs"),
        (CONFIG + "    num_epochs: yes", "tiers.tier1.num_epochs"),
        (CONFIG + "    weight_decay: .nan", "tiers.tier1.weight_decay"),
        (CONFIG + "    sharding: fsdp", "method: full"),
        (CONFIG + "\tseed: 1", "Line 9 has a tab"),
        (CONFIG.replace("model: ", "model:\xa0"), "Line 7 has a no-break space"),
        (CONFIG + "seed: !!python/object/apply:os.getpid []", "line 9"),
        (CONFIG.replace("1e-4", "2 * 1e-4"), "tiers.tier1.learning_rate"),
        (CONFIG.replace("notes.csv", "notes.csv, prompt: {question}"), "in quotes"),
        (CONFIG.replace("    model: some/model\n", ""), "tiers.tier1.model is required"),
        (CONFIG.replace("tier1", "data"), "results/data has another use"),
        (CONFIG.replace("tier1", "../up"), "../up"),
        ("", "must hold the keys"),
    ],
)
def test_a_mistake_is_named_in_one_paragraph(tmp_path, text, named):
    (tmp_path / "config.yaml").write_text(text, encoding="utf-8")
    with pytest.raises(UserError) as caught:
        load_config(tmp_path / "config.yaml")
    assert named in str(caught.value) and "config.yaml" in str(caught.value) and "\n" not in str(caught.value)


def test_all_unknown_keys_are_named_at_once(tmp_path):
    (tmp_path / "config.yaml").write_text(
        CONFIG.replace("path:", "eval_ids: {feild: id}, paht:")
        + "    epochs: 1\n    resources: {cpu: 1}\n    sweep: {lora_rank: [1]}\n"
        + "  child: {start_from: tier1, zzz: 1, yyy: 1}\n"
        + "sede: 1\nevaluation: {gates: [{metric: loss, atmost: 1}]}"
    )
    with pytest.raises(UserError) as caught:
        load_config(tmp_path / "config.yaml")
    assert re.findall(
        r"(?m)^  (?:(\S+): )?unknown key '(\w+)'.(?: Did you mean '(\w+)')?", str(caught.value)
    ) == [
        ("data.sources.notes.eval_ids", "feild", "field"),
        ("data.sources.notes", "paht", "path"),
        ("tiers.tier1", "epochs", "num_epochs"),
        ("tiers.tier1.resources", "cpu", "cpus"),
        ("tiers.tier1.sweep", "lora_rank", "lora_r"),
        ("tiers.child", "zzz", ""),
        ("tiers.child", "yyy", ""),
        ("", "sede", "seed"),
        ("evaluation.gates.0", "atmost", "at_most"),
    ]
    assert str(caught.value).count("The keys here are") == 1


def test_spelling_out_a_default_changes_no_content_key():
    assert Tier(model="a", lora_r=16, threads=2, save_steps=1).changes(Training) == {}
    assert Tier(model="a", lora_r=8).changes(Training) == {"lora_r": 8}


def test_the_reference_page_is_current():
    """`python -m tiertune.config.reference > docs/config.md` writes it."""
    assert (CHECKOUT / "docs/config.md").read_text(encoding="utf-8") == reference()
