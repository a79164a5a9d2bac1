"""Images in a step, held to the plain model with its own processor."""

import shutil
from dataclasses import dataclass, replace
from unittest import mock

import numpy as np
import PIL.Image
import pytest
import torch

from support.steps import assert_same_step, computed, strategy_for, taken_gradients, with_long_memory
from support.vision import own_inputs, own_processor, tiny_vision_model, write_image
from tiertune.config import Tier
from tiertune.errors import UserError
from tiertune.examples import IGNORED, Examples, write_examples
from tiertune.files import read_json, write_json
from tiertune.modeling.architecture import skeleton, text_model, unwrapped, vision_tower
from tiertune.modeling.device import choose_runtime
from tiertune.modeling.features import FeatureStore
from tiertune.modeling.generation import generate
from tiertune.modeling.kernels import linear_attention_layers
from tiertune.modeling.loading import load_base
from tiertune.modeling.losses import Loss
from tiertune.modeling.prompts import Prompts, Unencodable
from tiertune.modeling.vision import confirm_images, keep_features, model_inputs
from tiertune.objectives import objective_for
from tiertune.records import Record
from tiertune.tokens.base_model import describe_encoding, load_prompts
from tiertune.tokens.encoder import Encoder
from tiertune.training import adapters
from tiertune.training.memory import Footprint
from tiertune.training.opening_check import check_shortcuts

KINDS = pytest.mark.parametrize("kind", ["idefics3", "qwen"])
SYSTEM = {"role": "system", "content": "What is the stage of the tumour? " * 12}


def row(name, *turns, images=None):
    roles = ("user", "assistant") * len(turns)
    messages = [{"role": role, "content": turn} for role, turn in zip(roles, turns, strict=False)]
    return Record(name, "scans", [SYSTEM, *messages], images=images)


ROWS = [
    row("one", "<image>What is the stage?", "Stage: II", images=["wide.png"]),
    row("text", "What is the stage of case 7?", "Stage: IV, by the node"),
    row("two", "Is <image> the tumour of <image>?", "the answer is I", images=["tall.png", "wide.png"]),
    row("last", "What is the stage of\n<image>", "III", images=["small.png"]),
]


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    for seed, (name, size) in enumerate({"wide": (40, 16), "tall": (24, 56), "small": (3, 3)}.items()):
        write_image(folder / f"{name}.png", seed, size)
    return folder


@dataclass
class Setting:
    """A model with its tier's tokens."""

    folder: object
    pictures: object
    tier: Tier
    prompts: Prompts

    @classmethod
    def of(cls, model, pictures, **settings):
        folder = tiny_vision_model(model) if isinstance(model, str) else model
        tier = Tier(**{"model": str(folder), "method": "lora", "lora_r": 4, "thinking": False} | settings)
        return cls(folder, pictures, tier, load_prompts(folder, tier, image_folder=pictures))

    def examples(self, *rows):
        return [example for each in rows for example in Encoder(self.prompts).encode(each).examples]

    def loss(self):
        """Its adapter is not at its zero start."""
        runtime, encoding = choose_runtime(self.tier), describe_encoding(self.folder, self.prompts, [])
        model = load_base(self.folder, self.tier, runtime, encoding, training=True)
        if self.tier.has_adapter:
            targets = adapters.target_modules(skeleton(self.folder, self.tier), self.tier)
            model = adapters.attach(model, self.tier, targets, 0, 1)
            for name, parameter in model.named_parameters():
                if "lora_B" in name:
                    torch.nn.init.normal_(parameter, std=0.01)
        return with_long_memory(Loss(model, encoding, runtime, objective_for(self.tier)))

    def own(self, messages, images, **options):
        files = [self.pictures / name for name in images or ()]
        return own_inputs(own_processor(self.folder), messages, files, **options)

    def reference(self, loss, rows, **options):
        """Each row alone through the model's own processor, forward and loss."""
        for layer in linear_attention_layers(loss.model):
            vars(layer).pop("forward", None)
        total, count = 0.0, 0
        for each in rows:
            inputs = self.own(each.messages, each.images, **options)
            asked = self.own(each.messages[:-1], each.images, **options)["input_ids"].shape[1]
            labels = inputs["input_ids"].clone()
            labels[:, :asked] = IGNORED
            part = loss.model(**inputs, labels=labels).loss * (labels.shape[1] - asked)
            part.backward()
            total, count = total + part.item(), count + labels.shape[1] - asked
        return total / count, {name: each / count for name, each in taken_gradients(loss).items()}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("idefics3", {}),
        ("qwen", {}),
        ("idefics3", {"method": "qlora"}),
        ("qwen", {"method": "qlora", "train_vision": True}),
        ("idefics3", {"train_vision": True}),
    ],
)
def test_step_of_text_and_images_equals_the_plain_models(kind, settings, pictures):
    setting = Setting.of(kind, pictures, **settings)
    loss, examples = setting.loss(), setting.examples(*ROWS)
    plain = setting.reference(loss, ROWS)
    in_tower = [name for name in plain[1] if any(part in name for part in vision_tower(loss.model))]
    assert bool(in_tower) == setting.tier.train_vision

    for batching in ("auto", "packed", "padded"):
        strategy = strategy_for(loss, batching=batching)
        assert_same_step(computed(strategy.stepper([]), examples), plain)
        stepper, check = check_shortcuts(strategy, loss.criterion, examples)
        assert not check.turned_off
        assert stepper.shares_prefix == (batching == "auto" and kind == "idefics3")
        assert stepper.loss.packed == (batching == "packed")
        assert_same_step(computed(stepper, examples), plain)
        strategy.stepper([])


def test_a_step_without_its_mrope_positions_would_differ(pictures, monkeypatch):
    setting = Setting.of("qwen", pictures)
    loss = setting.loss()
    plain = setting.reference(loss, ROWS)
    monkeypatch.delattr(type(unwrapped(loss.model).base_model), "get_rope_index")
    ours = computed(strategy_for(loss).stepper(["fused_head"]), setting.examples(*ROWS))
    with pytest.raises(AssertionError):
        assert_same_step(ours, plain)


@pytest.mark.system
def test_step_of_smolvlm_equals_the_plain_models(pictures):
    from tiertune.training.download import HubModel

    model = HubModel.look_up(Tier(model="HuggingFaceTB/SmolVLM-256M-Instruct"), None)
    model.download(weights=True)
    setting = Setting.of(model.folder, pictures, max_image_pixels=512 * 512)
    rows = [replace(each, messages=each.messages[1:]) for each in ROWS[:2]]
    loss, examples = setting.loss(), setting.examples(*rows)
    plain = setting.reference(loss, rows, size={"longest_edge": 512})
    stepper, check = check_shortcuts(strategy_for(loss), loss.criterion, examples)
    assert not check.turned_off
    assert_same_step(computed(stepper, examples), plain)

    tiled = Setting.of(model.folder, pictures)
    assert (
        tiled.prompts.question(ROWS[0])
        == tiled.own(ROWS[0].messages[:-1], ["wide.png"]).input_ids[0].tolist()
    )


@KINDS
@pytest.mark.parametrize("num_beams", [1, 2])
def test_a_batch_of_answers_equals_the_models_own_one_at_a_time(kind, num_beams, pictures):
    setting = Setting.of(kind, pictures)
    loss, limits = setting.loss(), {"max_new_tokens": 5, "num_beams": num_beams}
    prompts = list(map(setting.prompts.question, ROWS))
    answers = generate(loss.model, prompts, loss.encoding, **limits)
    for each, prompt, answer in zip(ROWS, prompts, answers, strict=True):
        own = setting.own(each.messages[:-1], each.images)
        assert prompt == own["input_ids"][0].tolist()
        plain = loss.model.generate(**own, **limits, output_logits=True, return_dict_in_generate=True)
        assert answer.token_ids == plain.sequences[0, len(prompt) :].tolist()
        if num_beams == 1:
            chances = torch.cat(plain.logits).softmax(1)[range(5), answer.token_ids]
            assert answer.probability == pytest.approx(float(chances.prod()), rel=1e-3)

    with pytest.raises(ValueError, match="none came with them"):
        generate(loss.model, [list(prompts[0])], loss.encoding, **limits)


@KINDS
def test_image_tokens_carry_no_loss_and_are_never_cut(kind, pictures):
    chat = row("chat", "<image>Stage?", "II", "And <image>?", "III", images=["wide.png", "tall.png"])
    setting = Setting.of(kind, pictures, train_on="all")
    *_, whole = setting.examples(chat)
    for example in setting.examples(chat):
        trained = setting.prompts.text.decode(example.input_ids[example.labels != IGNORED].tolist())
        assert not any(word in trained for word in ("image", "vision", "row_", "global"))

    first, second = whole.images
    for limit in range(first.start, second.end + 2):
        tier = setting.tier.model_copy(update={"max_seq_length": limit})
        cut = objective_for(tier).cut(whole, chat, setting.prompts)
        assert cut.images == tuple(image for image in whole.images if image.end <= limit)
        expected = sum(
            np.sum(whole.input_ids[at.start : at.end] == setting.prompts.images.token_id) for at in cut.images
        )
        assert np.sum(cut.input_ids == setting.prompts.images.token_id) == expected

    for length in (8, 30, 1000):
        part = objective_for(setting.tier).excerpt(whole, length)
        [image] = part.images
        assert (part.input_ids[image.start : image.end] == whole.input_ids[first.start : first.end]).all()
        assert part.trained_tokens


@KINDS
def test_stored_examples_keep_their_images(kind, pictures, tmp_path):
    late = row("late", "Stage?", "II", "And <image>?", "III", images=["tall.png"])
    examples = Setting.of(kind, pictures).examples(*ROWS, late)
    write_examples(tmp_path / "train", examples)
    for stored, example in zip(Examples(tmp_path / "train"), examples, strict=True):
        for ours, given in zip(stored.images, example.images, strict=True):
            assert ours.file.read_bytes() == given.file.read_bytes()
            assert replace(ours, file=given.file) == given


@KINDS
def test_a_mark_is_only_text_in_a_row_without_images_and_in_an_answer(kind, pictures):
    setting = Setting.of(kind, pictures)
    spelt = "<image> or <|image_pad|>"
    [text] = setting.examples(row("text", spelt, spelt))
    [mixed] = setting.examples(row("mixed", "<image>Stage?", spelt, images=["wide.png"]))
    assert setting.prompts.images.token_id not in [*text.input_ids, *mixed.input_ids[mixed.images[0].end :]]
    assert spelt in setting.prompts.text.decode(text.input_ids.tolist())


@pytest.mark.parametrize(
    ("kind", "limit", "tokens"), [("idefics3", 300, 4), ("idefics3", 64, 4), ("qwen", 256, 3)]
)
def test_the_saved_processor_has_the_limit_on_pixels(kind, limit, tokens, pictures, tmp_path):
    setting = Setting.of(kind, pictures, max_image_pixels=limit)
    setting.prompts.tokenizer.save_pretrained(tmp_path)
    setting.prompts.images.save(tmp_path)
    messages = [{"role": "user", "content": "<image>Stage?"}]
    prompt = setting.prompts.ids(messages, thinking=False, images=["tall.png"])
    assert prompt.count(setting.prompts.images.token_id) == tokens

    served = own_inputs(own_processor(tmp_path), messages, [pictures / "tall.png"])
    ours = setting.prompts.images.processor.image_processor([[PIL.Image.open(pictures / "tall.png")]])
    assert served["input_ids"][0].tolist() == prompt
    assert np.array_equal(served["pixel_values"], ours["pixel_values"])
    loaded = Prompts.load(tmp_path, setting.tier, pictures).ids(messages, thinking=False, images=["tall.png"])
    assert (loaded, loaded.images) == (prompt, prompt.images)


def test_what_cannot_show_an_image_says_so(pictures, tiny_llama, tiny_mt5, tiny_qwen_multimodal, tmp_path):
    for setting in (
        Setting.of(tiny_llama, pictures),
        Setting.of(tiny_mt5, pictures, task="seq2seq", thinking=None),
    ):
        with pytest.raises(Unencodable, match="reads only text"):
            setting.examples(ROWS[0])
    with pytest.raises(Unencodable, match=r"too long.*max_image_pixels"):
        Setting.of("idefics3", pictures, max_seq_length=20).examples(ROWS[0])
    with pytest.raises(UserError, match="no image processor"):
        Setting.of(tiny_qwen_multimodal, pictures).examples(ROWS[0])
    with pytest.raises(UserError, match="does not write <image>"):
        Setting.of("idefics3", pictures, chat_template="plain").examples(ROWS[0])
    with pytest.raises(Unencodable, match="2 images for 1 <image> marks"):
        Setting.of("qwen", pictures).examples(replace(ROWS[0], images=["wide.png", "tall.png"]))
    strip = write_image(tmp_path / "strip.png", 0, (900, 4))
    with pytest.raises(Unencodable, match="refuses an image of 900 x 4"):
        Setting.of("qwen", pictures).examples(replace(ROWS[0], images=[str(strip)]))


def test_a_processor_of_another_model_is_refused(pictures, tmp_path):
    folder = shutil.copytree(tiny_vision_model("idefics3"), tmp_path / "model")
    write_json(
        folder / "processor_config.json", read_json(folder / "processor_config.json") | {"image_seq_len": 5}
    )
    setting = Setting.of(folder, pictures)
    with pytest.raises(UserError, match="not of one model"):
        setting.loss()(setting.examples(ROWS[0]))


def test_a_model_that_does_more_with_an_image_is_refused(pictures, tmp_path):
    def confirmed(setting, name):
        write_examples(tmp_path / name, setting.examples(ROWS[0]))
        loss = setting.loss()
        return confirm_images(
            loss.model, loss.runtime, setting.folder, setting.tier, [Examples(tmp_path / name)]
        )

    assert confirmed(Setting.of("qwen", pictures), "plain")
    with pytest.raises(UserError, match="does more with an image"):
        confirmed(Setting.of("deep_qwen", pictures), "deep")


def test_a_trained_tower_counts_in_the_memory_estimate(pictures):
    setting = Setting.of("idefics3", pictures, train_vision=True)
    loss, [example] = setting.loss(), setting.examples(replace(ROWS[2], messages=ROWS[2].messages[1:]))
    weights, held = {each.untyped_storage().data_ptr() for each in loss.model.parameters()}, {}

    def keep(tensor):
        if (storage := tensor.untyped_storage()).data_ptr() not in weights:
            held[storage.data_ptr()] = storage
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        model_inputs(loss.model, example.input_ids, example.images)
    shapes, tokens = skeleton(setting.folder, setting.tier), sum(image.tokens for image in example.images)
    text, images = (Footprint.of(shapes, setting.tier, loss.runtime, share).per_token for share in (0, 1))
    assert 0.7 < tokens * (images - text) / sum(map(len, held.values())) < 3


def test_the_features_leave_room_for_the_checkpoints_and_no_file(tmp_path, caplog):
    for reserved, computations in ((0, 1), (shutil.disk_usage(tmp_path).total, 2)):
        compute = mock.Mock(return_value={"rows": torch.ones(4)})
        with FeatureStore.on_disk(tmp_path, reserved=reserved) as store:
            assert all(store.get("scan", compute)["rows"].equal(torch.ones(4)) for _ in range(2))
            assert not list(tmp_path.iterdir())
        assert (compute.call_count, "at each use" in caplog.text) == (computations, bool(reserved))


@pytest.mark.parametrize(("limit", "computations"), [(2**20, 3), (0, 8)])
def test_features_are_computed_once_while_there_is_room(limit, computations, pictures):
    setting = Setting.of("qwen", pictures)
    loss, examples, calls = setting.loss(), setting.examples(*ROWS), []
    [tower] = vision_tower(loss.model).values()
    assert tower is not text_model(loss.model)[1]
    tower.register_forward_hook(lambda *_: calls.append(1))
    keep_features(loss.model, FeatureStore(limit=limit))
    stepper = strategy_for(loss).stepper(["workers"])
    first, second = computed(stepper, examples), computed(stepper, examples)
    assert len(calls) == computations
    assert_same_step(first, second, tolerance=0)
