"""Starts a replay in this process, or in as many as trained the model."""

import sys
from contextlib import redirect_stdout

from tiertune.errors import UserError
from tiertune.replay.outcomes import Outcome, ReplaySpec
from tiertune.training import launch

_OUTCOME = "outcome.json"


def train_again(spec: ReplaySpec) -> Outcome:
    tier, scratch = spec.train.tier, spec.train.scratch
    if tier.ranks == 1:
        _train_here(spec)
    else:
        (scratch / launch.SPEC).write_text(spec.model_dump_json(), encoding="utf-8")
        try:
            launch.run_ranks(tier, scratch, scratch / "replay.log", __name__)
        except UserError:
            raise UserError("The replay stopped before its end. The cause is above.") from None
    return Outcome.model_validate_json((scratch / _OUTCOME).read_bytes())


def _train_here(spec: ReplaySpec) -> None:
    from tiertune.replay.steps import replay_steps

    if outcome := replay_steps(spec):
        (spec.train.scratch / _OUTCOME).write_text(outcome.model_dump_json(), encoding="utf-8")


if __name__ == "__main__":
    with launch.as_a_rank() as given, redirect_stdout(sys.stderr):
        spec = ReplaySpec.model_validate_json(given)
        launch.import_backend(spec.train)
        _train_here(spec)
