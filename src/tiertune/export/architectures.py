"""How llama.cpp names, describes and lays out each architecture that can be exported to it."""

from collections.abc import Iterator
from pathlib import Path

import gguf
import torch
from transformers import AutoConfig, PreTrainedConfig
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from tiertune.errors import UserError
from tiertune.files import read_json

ROPE_FACTORS = "rope_freqs.weight"


class Architecture:
    """A dense decoder whose tensors llama.cpp takes as they are."""

    arch: gguf.MODEL_ARCH
    rope_types: tuple[str, ...] = ("default", "linear")

    def __init__(self, config: PreTrainedConfig) -> None:
        self.config = config
        self.head_dim: int = (
            getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        )
        self._names = gguf.get_tensor_name_map(self.arch, config.num_hidden_layers)

    def unsupported(self) -> Iterator[str]:
        """The settings of this model that the file could not express."""
        if self.config.hidden_act != "silu":
            yield f"the activation {self.config.hidden_act}"
        if (rope_type := self.config.rope_parameters["rope_type"]) not in self.rope_types:
            yield f"{rope_type} RoPE scaling"
        if "sliding_attention" in (getattr(self.config, "layer_types", None) or ()):
            yield "sliding-window attention"
        if getattr(self.config, "attention_bias", False) or getattr(self.config, "mlp_bias", False):
            yield "biases on its projections"

    def describe(self, writer: gguf.GGUFWriter) -> None:
        config = self.config
        writer.add_vocab_size(config.vocab_size)
        writer.add_block_count(config.num_hidden_layers)
        writer.add_context_length(config.max_position_embeddings)
        writer.add_embedding_length(config.hidden_size)
        writer.add_feed_forward_length(config.intermediate_size)
        writer.add_head_count(config.num_attention_heads)
        writer.add_head_count_kv(config.num_key_value_heads)
        writer.add_key_length(self.head_dim)
        writer.add_value_length(self.head_dim)
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
        writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
        if config.rope_parameters["rope_type"] == "linear":
            writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
            writer.add_rope_scaling_factor(config.rope_parameters["factor"])
        writer.add_rope_dimension_count(
            int(self.head_dim * config.rope_parameters.get("partial_rotary_factor", 1))
        )

    def rename(self, name: str) -> str | None:
        """A stored tensor's name in the file, or None for one that text generation does not read."""
        if name.endswith("rotary_emb.inv_freq"):
            return None
        renamed: str | None = self._names.get_name(name, try_suffixes=(".weight", ".bias"))
        if renamed is None:
            raise UserError(f"GGUF has no place for the tensor {name}. Serve the merged folder instead.")
        return renamed

    def convert(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        """`name` is the tensor's name in the file."""
        return tensor

    def extra_tensors(self) -> dict[str, torch.Tensor]:
        return {}


class Qwen2(Architecture):
    arch = gguf.MODEL_ARCH.QWEN2


class Qwen3(Architecture):
    arch = gguf.MODEL_ARCH.QWEN3


class Llama(Architecture):
    arch = gguf.MODEL_ARCH.LLAMA
    rope_types = ("default", "linear", "llama3")

    def convert(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        if ".attn_q." not in name and ".attn_k." not in name:
            return tensor
        # transformers rotates a head's two halves against each other, and llama.cpp neighbouring rows.
        return torch.unflatten(tensor, 0, (-1, 2, self.head_dim // 2)).transpose(1, 2).flatten(0, 2)

    def extra_tensors(self) -> dict[str, torch.Tensor]:
        """llama.cpp takes Llama 3's long-context scaling as a divisor for each frequency."""
        rope = self.config.rope_parameters
        if rope["rope_type"] != "llama3":
            return {}
        scaled, _ = ROPE_INIT_FUNCTIONS["llama3"](self.config, "cpu")
        plain = rope["rope_theta"] ** -(torch.arange(0, self.head_dim, 2) / self.head_dim)
        return {ROPE_FACTORS: plain / scaled}


class Qwen35(Architecture):
    """The text model of Qwen3.5 and Qwen3.6: Gated DeltaNet layers, with full attention at an interval."""

    arch = gguf.MODEL_ARCH.QWEN35
    rope_types = ("default",)

    @property
    def _attention_interval(self) -> int:
        return int([*self.config.layer_types, "full_attention"].index("full_attention")) + 1

    def unsupported(self) -> Iterator[str]:
        yield from super().unsupported()
        for number, kind in enumerate(self.config.layer_types, start=1):
            if (kind == "full_attention") != (number % self._attention_interval == 0):
                yield "full attention at uneven intervals"
                break
        if self.config.linear_key_head_dim != self.config.linear_value_head_dim:
            yield "DeltaNet key and value heads of different sizes"

    def describe(self, writer: gguf.GGUFWriter) -> None:
        super().describe(writer)
        config = self.config
        sections = config.rope_parameters.get("mrope_section", (11, 11, 10))
        writer.add_rope_dimension_sections([*sections, 0])
        writer.add_full_attention_interval(self._attention_interval)
        writer.add_ssm_conv_kernel(config.linear_conv_kernel_dim)
        writer.add_ssm_state_size(config.linear_key_head_dim)
        writer.add_ssm_group_count(config.linear_num_key_heads)
        writer.add_ssm_time_step_rank(config.linear_num_value_heads)
        writer.add_ssm_inner_size(config.linear_num_value_heads * config.linear_value_head_dim)

    def rename(self, name: str) -> str | None:
        if name.startswith(("mtp.", "model.visual.")):
            return None
        return super().rename(name.replace("language_model.", "").replace("dt_bias", "dt_proj.bias"))

    def convert(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        values = self.config.linear_num_value_heads * self.config.linear_value_head_dim
        match name.removesuffix(".weight").removesuffix(".bias").rpartition(".")[2]:
            case "ssm_a":
                return self._by_turns(-tensor.exp())
            case "ssm_dt" | "ssm_alpha" | "ssm_beta" | "attn_gate":
                return self._by_turns(tensor)
            case "ssm_out":
                return self._by_turns(tensor.T).T
            case "attn_qkv" | "ssm_conv1d":
                rows = tensor.flatten(1)
                return torch.cat([rows[:-values], self._by_turns(rows[-values:])])
            case kind if kind.endswith("norm") and kind != "ssm_norm":
                # transformers stores these gains less one.
                return tensor + 1
            case _:
                return tensor

    def _by_turns(self, rows: torch.Tensor) -> torch.Tensor:
        """Value heads that share a key head are neighbours in transformers, and take turns in llama.cpp."""
        keys = self.config.linear_num_key_heads
        grouped = torch.unflatten(rows, 0, (keys, self.config.linear_num_value_heads // keys, -1))
        return grouped.transpose(0, 1).flatten(0, 2)


_BY_MODEL_TYPE = {"llama": Llama, "qwen2": Qwen2, "qwen3": Qwen3, "qwen3_5": Qwen35, "qwen3_5_text": Qwen35}


def architecture_of(folder: Path) -> Architecture:
    stated = read_json(folder / "config.json")
    if (model_type := stated.get("model_type")) not in _BY_MODEL_TYPE:
        problem = f"its architecture is {model_type}, and not Llama, Qwen2, Qwen3 or Qwen3.5"
        raise cannot_convert(
            problem + ", and the file cannot carry its vision tower" * ("vision_config" in stated)
        )
    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    architecture = _BY_MODEL_TYPE[model_type](config.get_text_config())
    if settings := list(architecture.unsupported()):
        raise cannot_convert(f"it has {' and '.join(settings)}")
    return architecture


def cannot_convert(problem: str) -> UserError:
    return UserError(
        f"tiertune cannot write and check a GGUF of this model: {problem}. "
        "Build the tier's merged folder, and give that to llama.cpp's convert_hf_to_gguf.py."
    )
