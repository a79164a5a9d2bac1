"""A `sweep` becomes tiers as the config is read."""

import pytest

from tiertune.config import load_config
from tiertune.errors import UserError


@pytest.fixture
def load(tmp_path):
    def load(tier, others=""):
        (tmp_path / "config.yaml").write_text(
            f"data: {{sources: {{a: {{path: a.csv}}}}}}\ntiers: {{t: {{model: m, {tier}}}, {others}}}"
        )
        return load_config(tmp_path / "config.yaml")

    return load


def test_each_combination_is_one_tier_and_the_swept_tier_is_its_own(load):
    tiers = load("num_epochs: 5, sweep: {learning_rate: [1e-4, 2e-4], lora_r: [8, 16]}").tiers
    assert {name: (tier.learning_rate, tier.lora_r, tier.num_epochs) for name, tier in tiers.items()} == {
        "t": (2e-4, 16, 5),
        "t-learning_rate-1e-4-lora_r-8": (1e-4, 8, 5),
        "t-learning_rate-1e-4-lora_r-16": (1e-4, 16, 5),
        "t-learning_rate-2e-4-lora_r-8": (2e-4, 8, 5),
    }


def test_a_sweep_changes_neither_its_tier_nor_what_records_hold_of_it(load):
    plain, swept = load("lora_r: 4"), load("lora_r: 4, sweep: {lora_r: [1, 2]}")
    assert list(swept.tiers) == ["t", "t-lora_r-1", "t-lora_r-2"]
    assert swept.model_dump()["tiers"]["t"] == plain.model_dump()["tiers"]["t"]
    assert "sweep" not in swept.model_dump_json()


def test_names_depend_on_neither_spelling_nor_order_nor_the_other_values(load):
    one = load("sweep: {learning_rate: [0.00025], weight_decay: [0, 0.05]}").tiers
    other = load("sweep: {weight_decay: [5e-2, 10, 0.0], learning_rate: [25e-5, 1]}").tiers
    assert list(one)[1:] == [f"t-learning_rate-2p5e-4-weight_decay-{value}" for value in ("0", "0p05")]
    assert one.items() <= other.items()


def test_values_that_a_name_cannot_hold_still_get_names_of_their_own(load):
    _, *names = load("sweep: {model: [a/Qwen3.5-9B, b/Qwen3.5-9B], target_modules: [[q, v], null]}").tiers
    assert len(names) == 4 and all(name.startswith("t-model-Qwen3_5-9B-") for name in names)
    assert "target_modules-q_v-" in names[0] and names[1].endswith("target_modules-null")


def test_a_sweep_can_start_from_a_tier_and_be_started_from(load):
    others = "u: {start_from: t-lora_r-2, sweep: {method: [lora, qlora]}}"
    tiers = load("method: lora, sweep: {lora_r: [2]}", others).tiers
    assert [(name, tier.lora_r) for name, tier in tiers.items()][2:] == [("u", 2), ("u-method-qlora", 2)]


@pytest.mark.parametrize(
    ("tier", "others", "said"),
    [
        ("sweep: {lora_r: 8}", "", "tiers.t.sweep.lora_r: expected a list of values, not 8."),
        ("sweep: {lora_r: []}", "", "tiers.t.sweep.lora_r: expected a list"),
        ("sweep: [lora_r]", "", "tiers.t.sweep: expected settings"),
        ("sweep: {sweep: [{}]}", "", "tiers.t.sweep: expected settings"),
        ("sweep: {lora_r: [0], num_epochs: [1, 2]}", "", "tiers.t-lora_r-0-num_epochs-1.lora_r: "),
        ("sweep: {lora_r: [yes]}", "", "expected a number"),
        ("sweep: {lora_r: [2025-01-01, {2025-01-01: 1}]}", "", "valid integer"),
        ("sweep: {learning_rate: [.nan]}", "", "finite"),
        ("num_epochs: 0, sweep: {lora_r: [1, 2]}", "", "tiers.t.num_epochs: "),
        ("use_dora: true, sweep: {method: [lora, full]}", "", "tiers.t-method-full: `use_dora`"),
        ("sweep: {learning_rate: [1e-3, 0.001]}", "", "two tiers would be named t-learning_rate-1e-3."),
        ("sweep: {lora_r: [2]}", "t-lora_r-2: {model: m}", "two tiers would be named t-lora_r-2."),
        (f"sweep: {{lora_r: &a {[*range(1, 1001)]}, lora_alpha: *a, gpus: *a}}", "", "1,000,000,000 comb"),
        (f"sweep: &a {{lora_r: {[*range(1, 34)]}}}", "u: {model: m, sweep: *a}", "66 combinations"),
    ],
    ids=lambda value: value[:40],
)
def test_a_mistake_is_named_once(load, tier, others, said):
    with pytest.raises(UserError) as caught:
        load(tier, others)
    assert said in str(caught.value) and str(caught.value).count("tiers.t") == 1
