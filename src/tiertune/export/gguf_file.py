"""A merged model as one GGUF file, written a tensor at a time, and that file as a model again."""

import io
from collections.abc import Iterator, Sequence
from contextlib import redirect_stderr
from pathlib import Path

import gguf
import torch
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel, TokenizersBackend
from transformers.integrations.gguf.reader import read_gguf_metadata

from tiertune.export.architectures import ROPE_FACTORS, Architecture, architecture_of
from tiertune.export.checkpoints import DTYPES, Checkpoint
from tiertune.export.vocabulary import describe_vocabulary

_FILE_TYPES = {"bf16": gguf.LlamaFileType.MOSTLY_BF16, "fp32": gguf.LlamaFileType.ALL_F32}
_TENSOR_TYPES = {
    torch.bfloat16: gguf.GGMLQuantizationType.BF16,
    torch.float32: gguf.GGMLQuantizationType.F32,
}


def write_gguf(merged: Path, path: Path, *, name: str, precision: str, stop_token_ids: Sequence[int]) -> None:
    architecture, checkpoint = architecture_of(merged), Checkpoint(merged)

    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture.arch])
    writer.add_name(name)
    writer.add_file_type(_FILE_TYPES[precision])
    architecture.describe(writer)
    tokenizer = TokenizersBackend.from_pretrained(merged)
    describe_vocabulary(writer, tokenizer, architecture.config.vocab_size, stop_token_ids)

    # The table of tensors precedes their data, so a first pass works out shapes and touches no values.
    for renamed, tensor in _tensors(architecture, checkpoint, DTYPES[precision], "meta"):
        writer.add_tensor_info(renamed, tensor.shape, None, tensor.nbytes, _TENSOR_TYPES[tensor.dtype])
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for _, tensor in _tensors(architecture, checkpoint, DTYPES[precision], "cpu"):
            writer.write_tensor_data(tensor.contiguous().view(torch.uint8).numpy())
    finally:
        writer.close()


def _tensors(
    architecture: Architecture, checkpoint: Checkpoint, dtype: torch.dtype, device: str
) -> Iterator[tuple[str, torch.Tensor]]:
    yield from architecture.extra_tensors().items()
    for name in sorted(checkpoint):
        if renamed := architecture.rename(name):
            tensor = architecture.convert(renamed, checkpoint[name].to(device, torch.float32))
            # llama.cpp's kernels for norms, biases and convolutions take fp32 only.
            yield renamed, tensor if tensor.ndim == 1 or "conv1d" in renamed else tensor.to(dtype)


def load_gguf(path: Path, dtype: torch.dtype, offload: Path) -> PreTrainedModel:
    """The model as transformers' own GGUF reader understands it, from this file alone."""
    metadata, tensor_names = read_gguf_metadata(str(path))
    # For all but Qwen3.5 that reader guesses the head size, and skips RoPE's scaling.
    family = metadata["general.architecture"]
    config = AutoConfig.from_pretrained(path.parent, gguf_file=path.name)
    config.head_dim = metadata[f"{family}.attention.key_length"]
    if scaling := metadata.get(f"{family}.rope.scaling.type"):
        config.rope_parameters |= {"rope_type": scaling, "factor": metadata[f"{family}.rope.scaling.factor"]}
    with redirect_stderr(io.StringIO()):  # That reader's progress bar has no switch.
        model = AutoModelForCausalLM.from_pretrained(
            path.parent,
            gguf_file=path.name,
            config=config,
            dtype=dtype,
            device_map="auto",
            offload_folder=offload,
        )
    if ROPE_FACTORS in tensor_names:
        factors = next(tensor for tensor in gguf.GGUFReader(path).tensors if tensor.name == ROPE_FACTORS)
        frequencies = model.model.rotary_emb.inv_freq
        frequencies /= frequencies.new_tensor(factors.data)
    return model
