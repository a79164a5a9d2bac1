"""The objectives that a tier can name. `sft` is its task's own, and each other is a file in `objectives/`."""

from typing import Literal

from pydantic import Field, field_validator

from tiertune.config.section import Section

SCORED_BY: dict[str, Literal["start", "teacher"] | None] = {
    "sft": None,
    "dpo": "start",
    "distill": "teacher",
}
"""For each objective, the model that scores the examples before training, if one does."""


class WithObjective(Section):
    """The objective decides both the tokens and the weights."""

    objective: str = Field(
        "sft", description="What the loss is: `sft` on the answers, `dpo` on pairs, `distill` from `teacher`."
    )

    @field_validator("objective")
    @classmethod
    def _refuse_unknown_objective(cls, objective: str) -> str:
        if objective not in SCORED_BY:
            raise ValueError(f"there is no such objective. Choose one of: {', '.join(SCORED_BY)}.")
        return objective
