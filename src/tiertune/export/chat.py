"""A conversation with a published tier, prompted and decoded as its evaluation was."""

import logging
from pathlib import Path
from typing import Any

import torch

from tiertune.chain.seals import statement_files
from tiertune.chain.store import Statement
from tiertune.config import Tier
from tiertune.errors import UserError
from tiertune.examples import Encoding
from tiertune.files import read_json
from tiertune.jobs.models import MODEL
from tiertune.modeling.device import choose_runtime
from tiertune.modeling.generation import generate
from tiertune.modeling.loading import load_tuned
from tiertune.modeling.prompts import Prompts
from tiertune.objectives import objective_for
from tiertune.objectives.classification import Classification
from tiertune.records import Message, label_text

log = logging.getLogger(__name__)


def _base_folder(final: Path, train: Statement) -> Path:
    """A base that another tier made may have been published again, and its earlier build freed."""
    digests = {digest for role, digest in train.request.inputs.items() if role.startswith(MODEL)}
    records = map(Statement.read, statement_files(final))
    builds = (one.request.folder for one in records if digests <= set(one.subjects.values()))
    return next(filter(Path.is_dir, builds), train.places[f"{MODEL}config.json"].parent)


class Conversation:
    def __init__(self, final: Path, statement: Path, tier: Tier, system: str | None) -> None:
        """`statement` records how `final` was trained, which counts over a config edited since."""
        build = read_json(statement)["predicate"]["buildDefinition"]
        recorded = build["externalParameters"]
        local = tier.model_dump(include={"trust_remote_code", "threads"})
        self._tier = Tier.model_validate(recorded["config"]["tiers"][recorded["name"]] | local)
        inputs = {entry["name"]: Path(entry["uri"]) for entry in build["resolvedDependencies"]}
        base, encoding = _base_folder(final, Statement.read(statement)), inputs["encode/encoding.json"]
        for needed in (encoding, *([base] if self._tier.has_adapter else [])):
            if not needed.exists():
                raise UserError(f"{final} needs {needed}, which is gone. Run `snakemake --cores 1 {final}`.")

        self._runtime = choose_runtime(self._tier)
        torch.set_num_threads(self._runtime.threads)
        self._encoding = Encoding.read(encoding)
        self._objective = objective_for(self._tier, self._encoding.classes)
        self._model = load_tuned(base, final, self._tier, self._runtime, self._encoding)
        self.prompts = Prompts.load(final, self._tier)
        self._opening: list[Message] = [{"role": "system", "content": system}] if system else []
        self._turns: list[Message] = []

    @property
    def generates(self) -> bool:
        return not isinstance(self._objective, Classification)

    def forget(self) -> None:
        self._turns = []

    def answer(self, text: str, max_new_tokens: int, streamer: Any = None) -> Message:
        """Only a model with a chat template sees earlier turns. One trained on plain text continues it."""
        question: Message = {"role": "user", "content": text}
        is_chat = self._tier.task == "chat" and bool(self.prompts.tokenizer.chat_template)
        continues = self._tier.task == "chat" and not is_chat
        if continues:
            prompt = self.prompts.text.ids(self.prompts.text.escape(text), framed=True)
        else:
            prompt = self.prompts.ids([*self._opening, *self._turns, question])
        if len(prompt) > self._tier.max_seq_length:
            log.warning(
                "This is longer than the %d tokens that it was trained on.", self._tier.max_seq_length
            )

        with torch.inference_mode(), self._runtime.autocast():
            if isinstance(self._objective, Classification):
                logits = self._model(input_ids=torch.tensor([prompt], device=self._runtime.device)).logits
                return {
                    "role": "assistant",
                    "content": label_text(self._objective.prediction(logits[0].tolist())),
                }
            [written] = generate(
                self._model, [prompt], self._encoding, max_new_tokens=max_new_tokens, streamer=streamer
            )
        if not written.stopped:
            log.warning("Cut off after %d tokens. --max-new-tokens raises the limit.", max_new_tokens)
        if continues:
            return {"role": "assistant", "content": self.prompts.text.decode(written.token_ids)}
        reply = self.prompts.reply(prompt, written.token_ids, self._encoding.stop_token_ids)
        if is_chat:
            self._turns += [question, reply]
        return reply
