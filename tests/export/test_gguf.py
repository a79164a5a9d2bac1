"""Each architecture and tokenizer, against transformers' GGUF reader and against llama.cpp itself."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import psutil
import pytest
import torch
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers.models.qwen2 import tokenization_qwen2
from transformers.models.qwen3_5 import tokenization_qwen3_5

from support.llama_cpp import llama_server, require_llama_cpp
from tiertune.errors import UserError
from tiertune.export.gguf_file import load_gguf, write_gguf
from tiertune.export.llama_cpp import serve

TEXT = "She'll stage it:  pT3 N1b,\n\n  12345 cells/mm³ (हिन्दी रोग).  Don't   guess 2024!"
TEMPLATE = (
    "{{ bos_token or '' }}{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)
SPECIAL = ["<begin>", "<turn>", "<end>", "<over>"]
STOPS = [2, 3]

SHAPE = dict(  # noqa: C408
    vocab_size=352,
    hidden_size=64,
    intermediate_size=96,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    max_position_embeddings=1024,
)
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
HYBRID = SHAPE | {
    "num_hidden_layers": 4,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "rope_parameters": {"rope_theta": 1e4, "partial_rotary_factor": 0.25, "mrope_section": [2, 1, 1]},
}


def split_by(pattern):
    return [
        pre_tokenizers.Split(Regex(pattern), "isolated"),
        pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
    ]


GPT2_SPLIT = [pre_tokenizers.ByteLevel(add_prefix_space=False)]
QWEN2_SPLIT = split_by(tokenization_qwen2.PRETOKENIZE_REGEX)
FAMILIES = {
    "smollm": (
        transformers.LlamaConfig(**SHAPE, tie_word_embeddings=True),
        [pre_tokenizers.Digits(individual_digits=True), *GPT2_SPLIT],
    ),
    "llama3": (
        transformers.LlamaConfig(**SHAPE, rope_parameters=LLAMA3_ROPE),
        split_by(tokenization_qwen2.PRETOKENIZE_REGEX.replace(r"|\p{N}|", r"|\p{N}{1,3}|")),
    ),
    "longlora": (
        transformers.LlamaConfig(**SHAPE, rope_parameters={"rope_type": "linear", "factor": 4.0}),
        GPT2_SPLIT,
    ),
    "qwen2": (transformers.Qwen2Config(**SHAPE), QWEN2_SPLIT),
    "qwen3": (transformers.Qwen3Config(**SHAPE, head_dim=32), GPT2_SPLIT),
    "qwen3.5": (transformers.Qwen3_5TextConfig(**HYBRID), split_by(tokenization_qwen3_5.PRETOKENIZE_REGEX)),
}


def save_model(folder, config, splits, bos=False):
    """Every weight is far from its initial value, or a misplaced norm or bias would not show."""
    # Trained without splitting, it has merges that any wrong split would put to use.
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=340, special_tokens=SPECIAL, initial_alphabet=alphabet)
    backend.train_from_iterator([TEXT[start : start + 6] for start in range(len(TEXT))], trainer)
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Sequence(splits), decoders.ByteLevel()
    if bos:
        backend.post_processor = processors.TemplateProcessing("<begin> $A", special_tokens=[("<begin>", 0)])
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        eos_token="<over>",
        bos_token="<begin>" if bos else None,
        chat_template=TEMPLATE,
    ).save_pretrained(folder)

    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for parameter in model.parameters():
        # Values that bf16 holds exactly, so that a file of either precision has the same weights.
        parameter.data = (parameter + torch.randn_like(parameter) * 0.15).bfloat16().float()
    model.save_pretrained(folder)
    return model


def export(folder, precision="fp32", stops=STOPS):
    path = folder / "gguf" / "model.gguf"
    path.parent.mkdir(exist_ok=True)
    write_gguf(folder, path, name="tiny", precision=precision, stop_token_ids=stops)
    return path


@pytest.mark.parametrize("family", FAMILIES)
def test_gguf_read_by_transformers_gives_the_same_logits(tmp_path, family):
    model = save_model(tmp_path, *FAMILIES[family])
    reloaded = load_gguf(export(tmp_path), torch.float32, tmp_path / "offload")
    ids = torch.arange(10, 90)[None]
    torch.testing.assert_close(reloaded(ids).logits, model(ids).logits, atol=1e-3, rtol=0)


@pytest.mark.system
@pytest.mark.parametrize(
    ("family", "precision"),
    [*((family, "fp32") for family in FAMILIES), ("qwen3.5", "bf16"), ("llama3", "bf16")],
)
def test_llama_cpp_gives_the_same_tokens_and_probabilities(tmp_path, family, precision):
    model = save_model(tmp_path, *FAMILIES[family], bos=family == "llama3")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    messages = [{"role": "user", "content": TEXT}]
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    expected = model(torch.tensor([ids])).logits[0, -1].log_softmax(-1)

    with llama_server(export(tmp_path, precision)) as post:
        prompt = post("/apply-template", messages=messages)["prompt"]
        assert post("/tokenize", content=prompt, add_special=True)["tokens"] == ids
        answer = post("/completion", prompt=ids, n_predict=1, n_probs=20, grammar='root ::= "a"')
        for stop in STOPS:
            assert post("/completion", prompt=ids, n_predict=5, logit_bias=[[stop, 99]])["stop_type"] == "eos"

    found = {top["id"]: top["logprob"] for top in answer["completion_probabilities"][0]["top_logprobs"]}
    assert len(found) == 20
    wanted = {token: expected[token].item() for token in found}
    assert found == pytest.approx(wanted, abs=0.15 if precision == "bf16" else 0.02)


@pytest.mark.system
@pytest.mark.parametrize("family", ["smollm", "qwen3.5"])
def test_the_scorer_gives_any_token_its_probability_in_any_order(tmp_path, family):
    """Among them are stop tokens, unused rows and parts of characters. Qwen3.5's state cannot be rewound."""
    model = save_model(tmp_path, *FAMILIES[family])
    ids = transformers.AutoTokenizer.from_pretrained(tmp_path).encode(TEXT)
    expected = model(torch.tensor([ids])).logits[0].log_softmax(-1)
    asked = [(length, ids[length]) for length in range(1, len(ids))]
    asked += [(9, token) for token in (*range(0, 352, 9), *STOPS)] + [(12, 50), (3, 50), (4, 50)]

    with serve(require_llama_cpp(), export(tmp_path), context=256, threads=1) as server:
        found = [server.log_probability(ids[:length], token) for length, token in asked]
        server.start_row()
        first = [server.likeliest(ids[:length]) for length in range(1, len(ids))]

    assert found == pytest.approx([expected[length - 1, token].item() for length, token in asked], abs=0.03)
    assert max(expected[at].max() - expected[at, token] for at, token in enumerate(first)) < 0.03


HOLDS_A_SERVER = """
import sys
from pathlib import Path
from tiertune.export.llama_cpp import LlamaCpp, serve

with serve(LlamaCpp.find(), Path(sys.argv[1]), context=256, threads=1) as server:
    print(server.likeliest([50]), flush=True)
    input()
"""


@pytest.mark.system
def test_the_scorer_is_private_and_ends_with_a_killed_job(tmp_path):
    require_llama_cpp()
    save_model(tmp_path, *FAMILIES["smollm"])
    command = [sys.executable, "-c", HOLDS_A_SERVER, export(tmp_path)]
    (tmp_path / ("long" * 30)).mkdir()
    variables = os.environ | {"LLAMA_LOG_FILE": f"{tmp_path}/rows.log", "TMPDIR": f"{tmp_path}/{'long' * 30}"}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=variables) as job:
        assert job.stdout.readline()
        [server] = psutil.Process(job.pid).children()
        ports, [socket] = (
            server.net_connections("inet"),
            {one.laddr for one in server.net_connections("unix")},
        )
        mode = Path(socket).parent.stat().st_mode
        job.kill()
    with contextlib.suppress(psutil.TimeoutExpired):
        server.wait(3)
    with contextlib.suppress(psutil.NoSuchProcess):
        assert server.status() == psutil.STATUS_ZOMBIE
    shutil.rmtree(Path(socket).parent)
    assert (ports, mode & 0o077, (tmp_path / "rows.log").exists()) == ([], 0, False)


@pytest.mark.system
def test_a_file_that_llama_cpp_cannot_load_or_a_server_that_dies_is_an_error(tmp_path):
    save_model(tmp_path, *FAMILIES["smollm"])
    programs, before = require_llama_cpp(), set(psutil.Process().children())
    with serve(programs, export(tmp_path), context=256, threads=1) as server:
        with pytest.raises(UserError, match="longer than the model's context"):
            server.likeliest([50] * 300)
        [child] = set(psutil.Process().children()) - before
        child.kill()
        with pytest.raises(UserError, match=r"stopped answering \(exit status -9\)"):
            server.likeliest([50])
    with (
        pytest.raises(UserError, match="could not load"),
        serve(programs, tmp_path / "config.json", context=9, threads=1),
    ):
        pass


def test_gguf_holds_the_template_and_every_stop_token(tmp_path):
    save_model(tmp_path, *FAMILIES["smollm"], bos=True)
    fields = {name: field.contents() for name, field in gguf.GGUFReader(export(tmp_path)).fields.items()}
    assert fields["tokenizer.chat_template"] == TEMPLATE
    assert (fields["tokenizer.ggml.eos_token_id"], fields["tokenizer.ggml.eot_token_id"]) == (3, 2)
    assert fields["tokenizer.ggml.pre"] == "smollm"
    assert len(fields["tokenizer.ggml.tokens"]) == SHAPE["vocab_size"]


def test_sixteen_bit_gguf_keeps_fp32_where_llama_cpp_needs_it(tmp_path):
    save_model(tmp_path, *FAMILIES["qwen3.5"])
    kinds = {
        tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(export(tmp_path, "bf16")).tensors
    }
    assert kinds["blk.0.attn_qkv.weight"] == kinds["token_embd.weight"] == "BF16"
    assert kinds["blk.0.ssm_conv1d.weight"] == kinds["blk.0.ssm_a"] == kinds["output_norm.weight"] == "F32"


@pytest.mark.parametrize(
    ("config", "splits", "stops", "named"),
    [
        (transformers.GPT2Config(n_layer=1, n_embd=12, vocab_size=352), GPT2_SPLIT, STOPS, "gpt2"),
        (transformers.LlamaConfig(**SHAPE, hidden_act="gelu"), GPT2_SPLIT, STOPS, "gelu"),
        (
            transformers.LlamaConfig(**SHAPE, rope_parameters={"rope_type": "dynamic", "factor": 2.0}),
            *(GPT2_SPLIT, STOPS, "dynamic RoPE"),
        ),
        (transformers.LlamaConfig(**SHAPE), [pre_tokenizers.Metaspace()], STOPS, "not a byte-level BPE"),
        (transformers.LlamaConfig(**SHAPE), split_by(r"\w+"), STOPS, "splits text"),
        (transformers.LlamaConfig(**SHAPE), GPT2_SPLIT, [0, 1, 2, 3], "4 stop tokens"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_the_file_cannot_express_is_refused_by_name(tmp_path, config, splits, stops, named):
    save_model(tmp_path, config, splits)
    with pytest.raises(UserError, match=named):
        export(tmp_path, stops=stops)
