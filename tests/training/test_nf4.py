"""A 4-bit base holds the values that NF4 stands for, also where bitsandbytes would expand it wrongly."""

import ctypes

import numpy as np
import pytest
import torch
import transformers

from tiertune.config import Tier
from tiertune.examples import Encoding
from tiertune.modeling import nf4
from tiertune.modeling.architecture import projections
from tiertune.modeling.device import choose_runtime
from tiertune.modeling.loading import load_base

TOKENS = torch.arange(3, 40)[None]


@pytest.fixture
def as_with_avx512(monkeypatch):
    """`dequantizeBlockwise4bitCpu` of bitsandbytes 0.50, which there takes 16 values at a time."""
    from bitsandbytes.cextension import lib

    expand = lib.cdequantize_blockwise_cpu_nf4_fp32

    def misread(packed, scales, out, block, rows, width):
        if width.value % 16:
            return expand(packed, scales, out, block, rows, width)
        places = np.arange(rows.value)[:, None] * (width.value // block.value)
        places = places + np.arange(0, width.value, 16) // block.value
        taken = np.ctypeslib.as_array(ctypes.cast(scales, ctypes.POINTER(ctypes.c_float)), [places.max() + 1])
        taken = taken[places]
        return expand(packed, ctypes.c_void_p(taken.ctypes.data), out, ctypes.c_longlong(16), rows, width)

    monkeypatch.setattr(lib, "cdequantize_blockwise_cpu_nf4_fp32", misread)


@pytest.fixture
def base(tmp_path):
    """Its folder, and its logits in NF4. Only `down_proj` has rows that end within a block."""
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit

    sizes = {"hidden_size": 64, "intermediate_size": 80, "num_hidden_layers": 1, "num_attention_heads": 4}
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=64, **sizes))
    model.save_pretrained(tmp_path)
    for layer in projections(model).values():
        blocks = quantize_4bit(layer.weight.data.view(-1, 64), compress_statistics=True, quant_type="nf4")
        layer.weight.data = dequantize_4bit(*blocks).view_as(layer.weight)
    return tmp_path, model(TOKENS).logits


def loaded(folder, **settings):
    tier = Tier(model=str(folder), method="qlora", **settings)
    return load_base(folder, tier, choose_runtime(tier), Encoding("chat", 0, [2], []))


@pytest.mark.parametrize("fast_path", [True, False])
def test_layers_that_bitsandbytes_misreads_get_their_right_values(base, as_with_avx512, fast_path, caplog):
    folder, expected = base
    with caplog.at_level("INFO", "tiertune"):
        model = loaded(folder, fast_path=fast_path)
    torch.testing.assert_close(model(TOKENS).logits, expected, atol=1e-6, rtol=0)
    assert "for layers with 80 inputs" in caplog.text
    assert nf4.is_expanded(model) == fast_path


def test_they_get_them_on_this_cpu_too(base):
    folder, expected = base
    torch.testing.assert_close(loaded(folder, fast_path=False)(TOKENS).logits, expected, atol=1e-6, rtol=0)


def test_without_the_check_they_do_not(base, as_with_avx512, monkeypatch):
    folder, expected = base
    monkeypatch.setattr(nf4, "_is_read_rightly", lambda layer: True)
    assert (loaded(folder)(TOKENS).logits - expected).abs().max() > 1e-3


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_layers_that_it_reads_rightly_stay_in_4_bits(tiny_llama, precision):
    model = loaded(tiny_llama, fast_path=False, precision=precision)
    assert {layer.weight.dtype for layer in projections(model).values()} == {torch.uint8}
