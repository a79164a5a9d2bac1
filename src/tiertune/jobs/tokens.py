"""The corpus to one tier's tokens."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from tiertune.chain.job import Job
from tiertune.chain.project import RESULTS
from tiertune.config.tokens import BUILT_IN_TEMPLATES, Tokens
from tiertune.errors import UserError
from tiertune.files import Json
from tiertune.jobs.data import Curate
from tiertune.jobs.models import TierJob


class Encode(TierJob):
    """Tokenize the corpus with a tier's own template, and mark what is trained on."""

    stage = "encode"
    version = 2

    def needs(self) -> Sequence[Job]:
        return [Curate(self.project), self.base_model]

    def settings(self) -> Json:
        remote_code = {"trust_remote_code": True} if self.tier.trust_remote_code else {}
        return self.tier.changes(Tokens) | remote_code

    def inputs(self) -> Mapping[str, Path]:
        corpus = Curate(self.project).outputs("train.jsonl", "eval.jsonl", "images/")
        return corpus | self.base_model.model_files() | self._template_file()

    def unused_packages(self) -> set[str]:
        """A model's own code may look for torch."""
        return super().unused_packages() | (set() if self.tier.trust_remote_code else {"torch"})

    def published(self) -> Mapping[str, Path]:
        return {"dropped.jsonl": RESULTS / self.name / "dropped.jsonl"}

    def _template_file(self) -> dict[str, Path]:
        file = self.tier.chat_template_file
        if file is None:
            return {}
        if not os.path.isfile(file):  # noqa: PTH113 - Path.is_file raises on a template pasted in as a name
            raise UserError(
                f"tiers.{self.tier_name}.chat_template: there is no file {str(file)[:200]}. "
                f"Give the path of a Jinja file, or one of: {', '.join(BUILT_IN_TEMPLATES)}."
            )
        return {"chat_template": file}
