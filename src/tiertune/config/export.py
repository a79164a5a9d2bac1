"""The `export` section: merged and GGUF models."""

from typing import Literal

from pydantic import Field

from tiertune.config.section import Section


class Export(Section):
    precision: Literal["auto", "bf16", "fp32"] = Field(
        "auto",
        description="The type that exports store trained weights in. `auto` is the tier's precision.",
    )
    tolerance: float | None = Field(
        None,
        gt=0,
        description="Largest mean KL divergence from the trained model. Null is 1e-6 in fp32, else 0.01.",
    )
    quantize: list[Literal["Q8_0", "Q4_K_M"]] = Field(
        [], description="Smaller GGUF files. Each is scored in llama.cpp, and must pass the gates itself."
    )
