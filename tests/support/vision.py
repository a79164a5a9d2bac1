"""Tiny random vision models with their processors, synthetic images, and transformers' own use of both."""

from pathlib import Path
from unittest import mock

import numpy as np

from support import models
from tiertune.files import read_json, write_json

# As SmolVLM's, it reads a turn only as a list of parts.
_IDEFICS_TEMPLATE = (
    "<|im_start|>{% for message in messages %}{{ message.role | capitalize }}"
    "{{ ':' if message.content[0].type == 'image' else ': ' }}"
    "{% for part in message.content %}{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}"
    "<end_of_utterance>\n{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}"
)
_NORMALIZED = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}


def tiny_vision_model(kind):
    """The folder of `idefics3`, `qwen` or `deep_qwen`. Tests must not write to it."""
    builders = {"idefics3": _idefics3, "qwen": _qwen, "deep_qwen": _deep_qwen}
    return models.built_once(f"{kind}_vision", builders[kind], Path(__file__))


def write_image(path, seed, size=(24, 16)):
    import PIL.Image

    pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(pixels).save(path)
    return path


def own_processor(folder):
    """Put together by hand, since `AutoProcessor` asks for torchvision for both families."""
    import transformers
    from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    if read_json(folder / "preprocessor_config.json")["processor_class"] == "Idefics3Processor":
        images, length = (
            Idefics3ImageProcessorPil.from_pretrained(folder),
            read_json(folder / "processor_config.json")["image_seq_len"],
        )
        return transformers.Idefics3Processor(images, tokenizer, length, tokenizer.chat_template)
    images = transformers.Qwen2VLImageProcessorPil.from_pretrained(folder)
    with mock.patch.object(transformers.Qwen3VLProcessor, "check_argument_for_proper_class"):
        return transformers.Qwen3VLProcessor(images, tokenizer, None, tokenizer.chat_template)


def own_inputs(processor, messages, files, **options):
    """What the processor makes of a conversation whose `<image>` marks stand for these files."""
    import PIL.Image

    def parts(message):
        first, *others = message["content"].split("<image>")
        texts = [{"type": "text", "text": text} for text in (first, *others)]
        mixed = [texts[0], *(part for text in texts[1:] for part in ({"type": "image"}, text))]
        return [part for part in mixed if part.get("text") != ""]

    chat = [{"role": message["role"], "content": parts(message)} for message in messages]
    asking = messages[-1]["role"] == "user"
    text = processor.apply_chat_template(chat, add_generation_prompt=asking, enable_thinking=False)
    images = [[PIL.Image.open(file).copy() for file in files]] if files else None
    return processor(
        text=[text.removesuffix("" if asking else "\n")], images=images, return_tensors="pt", **options
    )


def _idefics3(folder):
    from transformers import Idefics3Config, Idefics3ForConditionalGeneration

    special = ["<|endoftext|>", "<|im_start|>", "<end_of_utterance>", "<image>", "<fake_token_around_image>"]
    special += ["<global-img>", *(f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2))]
    roles = {"eos_token": "<end_of_utterance>", "pad_token": "<|endoftext|>"}
    tokenizer = models._tokenizer(special, chat_template=_IDEFICS_TEMPLATE, **roles)
    vision = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = Idefics3Config(
        text_config=models._decoder(tokenizer) | {"model_type": "llama", "num_hidden_layers": 2},
        vision_config=vision | {"image_size": 16, "patch_size": 4, "initializer_range": 0.1},
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tokenizer.pad_token_id,
        scale_factor=2,
    )
    Idefics3ForConditionalGeneration(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    named = {"processor_class": "Idefics3Processor"}
    sizes = {"size": {"longest_edge": 32}, "max_image_size": {"longest_edge": 16}}
    write_json(folder / "processor_config.json", named | {"image_seq_len": 4})
    write_json(
        folder / "preprocessor_config.json",
        named | sizes | _NORMALIZED | {"image_processor_type": "Idefics3ImageProcessor"},
    )


def _qwen(folder):
    from transformers import Qwen3_5Config, Qwen3_5ForConditionalGeneration

    tokenizer = models._qwen_tokenizer()
    names = {
        "vision_start": "vision_start",
        "vision_end": "vision_end",
        "image": "image_pad",
        "video": "video_pad",
    }
    tokenizer.add_tokens([f"<|{name}|>" for name in names.values()], special_tokens=True)
    ids = {f"{role}_token_id": tokenizer.convert_tokens_to_ids(f"<|{name}|>") for role, name in names.items()}
    vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": 64}
    vision |= {"patch_size": 4, "num_position_embeddings": 16, "initializer_range": 0.1}
    config = Qwen3_5Config(text_config=models._hybrid(tokenizer), vision_config=vision, **ids)
    Qwen3_5ForConditionalGeneration(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    shared = _NORMALIZED | {"patch_size": 4, "merge_size": 2, "temporal_patch_size": 2}
    shared |= {"size": {"shortest_edge": 64, "longest_edge": 4096}, "processor_class": "Qwen3VLProcessor"}
    write_json(
        folder / "preprocessor_config.json", shared | {"image_processor_type": "Qwen2VLImageProcessorFast"}
    )
    write_json(
        folder / "video_preprocessor_config.json", shared | {"video_processor_type": "Qwen3VLVideoProcessor"}
    )


def _deep_qwen(folder):
    """Qwen3-VL, which also adds features of the tower's inner layers to the text model's."""
    from transformers import AutoTokenizer, Qwen3VLConfig, Qwen3VLForConditionalGeneration

    _qwen(folder)
    like = read_json(folder / "config.json")
    vision = {name: value for name, value in like["vision_config"].items() if name != "model_type"}
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}
    text = models._decoder(AutoTokenizer.from_pretrained(folder)) | {"head_dim": 16, "rope_parameters": rope}
    config = Qwen3VLConfig(
        text_config=text | {"num_hidden_layers": 2},
        vision_config=vision | {"deepstack_visual_indexes": [0]},
        **{name: value for name, value in like.items() if name.endswith("_token_id")},
    )
    Qwen3VLForConditionalGeneration(config).save_pretrained(folder)
