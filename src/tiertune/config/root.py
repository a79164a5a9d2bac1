"""The top level of the config."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from tiertune.config.cascade import CASCADE, Cascade
from tiertune.config.data import Data
from tiertune.config.evaluation import Evaluation
from tiertune.config.export import Export
from tiertune.config.generation import OWN_TIER
from tiertune.config.section import Name, Section
from tiertune.config.tier import Tier
from tiertune.errors import UserError

_RESERVED = ("data", "logs", "store")


class Config(Section):
    project: str = Field("tiertune", description="A name for the audit records and reports.")
    intended_use: str | None = Field(None, description="What the models are for, as their cards should say.")
    seed: int = Field(
        42, ge=0, lt=2**32, description="Fixes the split, the order of examples and LoRA's start."
    )
    data: Data
    tiers: dict[Name, Tier] = Field(min_length=1)
    evaluation: Evaluation = Field(default_factory=Evaluation)
    cascade: Cascade | None = Field(None, description="Tiers that answer in turn, each only when it is sure.")
    export: Export = Field(default_factory=Export)
    container: str | None = Field(None, description="The image that every rule runs in.")
    strict: bool = Field(False, description="Rebuild when the code, a package or the image changes.")
    signing_key: Path | None = Field(
        None, description="An Ed25519 private key (PEM) to sign the records with."
    )

    @model_validator(mode="after")
    def _refuse_reserved_names(self) -> Self:
        for name in self.tiers:
            if name.lower() in _RESERVED or (self.cascade and name.lower() == CASCADE):
                raise ValueError(f"tiers: results/{name} has another use. Give the tier another name.")
            if name in self.data.local_teachers:
                raise ValueError(f"tiers: a source's model is fetched as {name}. Give the tier another name.")
        for name, teacher in self.data.local_teachers.items():
            if teacher.model in self.tiers and not Path(teacher.model).is_dir():
                raise ValueError(f"{name}: {OWN_TIER}")
        return self

    @model_validator(mode="after")
    def _refuse_unknown_names(self) -> Self:
        for name, tier in self.tiers.items():
            for source in tier.sources or ():
                if source not in self.data.sources:
                    raise ValueError(
                        f"tiers.{name}.sources: there is no source '{source}'. "
                        f"The sources are: {', '.join(self.data.sources)}."
                    )
            if tier.sources and all(
                self.data.sources[source].split not in ("auto", "train") for source in tier.sources
            ):
                raise ValueError(f"tiers.{name}.sources: all of them are held out. Add one to train on.")
            if tier.teacher and tier.teacher not in self.tiers:
                raise ValueError(
                    f"tiers.{name}.teacher: there is no tier '{tier.teacher}'. "
                    f"The tiers are: {', '.join(self.tiers)}."
                )
            if tier.teacher and self.tiers[tier.teacher].task != tier.task:
                raise ValueError(f"tiers.{name}.teacher: {tier.teacher} must have `task: {tier.task}` too.")
        return self

    def tier_name(self, given: str) -> str:
        """The tier that a user means by `1` or `tier1`."""
        for name in (given, f"tier{given}"):
            if name in self.tiers:
                return name
        raise UserError(f"There is no tier '{given}' in the config. Its tiers are: {', '.join(self.tiers)}.")
