"""The settings of a tier that decide its tokens."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from tiertune.config.objectives import WithObjective
from tiertune.config.section import Name, Section

BUILT_IN_TEMPLATES = ("chatml", "plain")

_TASK_OF = {
    "train_on": "chat",
    "thinking": "chat",
    "chat_template": "chat",
    "tool_output_placeholder": "chat",
    "loss_weights": "chat",
    "max_image_pixels": "chat",
    "objective": "chat",
    "max_target_length": "seq2seq",
    "problem_type": "classification",
}


class LossWeights(Section):
    reasoning: float = Field(1.0, ge=0, description="The reasoning, with the tags around it.")
    answer: float = Field(1.0, ge=0, description="The text of the answer, with the token that ends it.")
    tool_calls: float = Field(1.0, ge=0, description="The tool calls, with the token that ends them.")


class Tokens(WithObjective):
    sources: list[Name] | None = Field(
        None, min_length=1, description="The sources that it trains and is evaluated on. Null is all."
    )
    task: Literal["chat", "seq2seq", "classification"] = Field(
        "chat", description="What the model learns. Under `classification` an answer's text is its class."
    )
    problem_type: Literal["single_label", "multi_label", "regression"] | None = Field(
        None, description="Whether a classifier gives one class, several, or a number. Null is one class."
    )
    train_on: Literal["responses", "last_response", "all"] = Field(
        "responses", description="Which turns carry loss. Tool output never does."
    )
    max_seq_length: int = Field(
        2048, ge=2, description="The most tokens in an example; for seq2seq, its input."
    )
    max_target_length: int | None = Field(
        None, ge=1, description="The most tokens in a seq2seq target. Null is `max_seq_length`."
    )
    overlong: Literal["drop", "cut"] = Field(
        "drop", description="A row that is too long is listed in dropped.jsonl, or loses its end."
    )
    thinking: bool | None = Field(
        None,
        description="Whether the model reasons first. False leaves reasoning out; null follows most answers.",
    )
    chat_template: str | None = Field(
        None, min_length=1, description="`chatml`, `plain` or a Jinja file. Null is the model's own."
    )
    tool_output_placeholder: str | None = Field(
        None, description="Replaces tool output, in tool turns and inside <tool_response> tags."
    )
    loss_weights: LossWeights = Field(
        LossWeights(),
        description="Multiplies the loss on each part of an answer. 0 leaves the part untrained.",
    )
    max_image_pixels: int | None = Field(
        None, ge=1, description="Images are scaled down to this, and tiled no finer. Null is the model's own."
    )

    def reads(self, source: str) -> bool:
        return self.sources is None or source in self.sources

    @property
    def chat_template_file(self) -> Path | None:
        if self.chat_template is None or self.chat_template in BUILT_IN_TEMPLATES:
            return None
        return Path(self.chat_template).expanduser()

    @model_validator(mode="after")
    def _refuse_keys_of_other_tasks(self) -> Self:
        for key, task in _TASK_OF.items():
            if task != self.task and getattr(self, key) != Tokens.model_fields[key].default:
                raise ValueError(f"`{key}` has no effect under `task: {self.task}`. Remove it.")
        return self
