"""The `cascade` section: tiers that answer in turn, within a bound on the error."""

from pydantic import Field, field_validator

from tiertune.config.section import Name, Section

CASCADE = "cascade"


class Cascade(Section):
    tiers: list[Name] = Field(min_length=1, description="The tiers in the order asked: the cheapest first.")
    max_error: float = Field(
        0.05, gt=0, lt=1, description="The share of the answered rows that may be wrong. 5% is 0.05."
    )
    confidence: float = Field(0.95, ge=0.5, lt=1, description="How sure it must be that this bound holds.")

    @field_validator("tiers", mode="before")
    @classmethod
    def _take_numbers(cls, given: object) -> object:
        return [str(name) if type(name) is int else name for name in given] if type(given) is list else given
