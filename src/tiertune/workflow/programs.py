"""Looks for a stage's program while the run is planned, so that it is not missed after hours of training."""

import logging
from dataclasses import dataclass, field

from tiertune.chain.plan import Plan
from tiertune.chain.project import Project
from tiertune.errors import UserError, exit_on_user_error
from tiertune.jobs.llama_cpp import LlamaCpp
from tiertune.jobs.quantized import Quantize
from tiertune.workflow.image import Image
from tiertune.workflow.stages import Wildcards, Workflow

log = logging.getLogger(__name__)


@dataclass(eq=False)
class LlamaCppFirst:
    """An input of no files. An image has the programs, and a dry run only warns."""

    workflow: Workflow
    project: Project
    _has_looked: bool = field(default=False, init=False)

    def __call__(self, wildcards: Wildcards) -> list[str]:
        if self._has_looked or not self.workflow.is_main_process or Image.named_in(self.project.config):
            return []
        with exit_on_user_error():
            if Plan().reason(Quantize(self.project, f"{wildcards.tier}.{wildcards.kind}")):
                self._has_looked = True
                self._look()
        return []

    def _look(self) -> None:
        try:
            LlamaCpp.find()
        except UserError as absence:
            if self.workflow.executor_plugin is not None and not self.workflow.dryrun:
                raise
            log.warning("A real run would stop here. %s", absence)
