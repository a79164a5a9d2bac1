"""A conversation with a published tier, prompted and decoded as its evaluation was."""

import logging
from pathlib import Path
from typing import Any

import torch

from tiertune.data.images.files import ANYWHERE, ImageFinder, ImageNames
from tiertune.data.reasons import Rejected
from tiertune.errors import UserError
from tiertune.modeling.device import choose_runtime
from tiertune.modeling.generation import generate
from tiertune.modeling.loading import load_tuned
from tiertune.modeling.prompts import Unencodable
from tiertune.objectives import objective_for
from tiertune.objectives.classification import Classification
from tiertune.records import IMAGE_MARK, Message, label_text
from tiertune.serving.images import ImageFolder
from tiertune.serving.published import Published

log = logging.getLogger(__name__)


class Conversation:
    def __init__(self, published: Published, system: str | None) -> None:
        self._tier, self._encoding, self.prompts = published.tier, published.encoding, published.prompts
        self._runtime = choose_runtime(self._tier)
        torch.set_num_threads(self._runtime.threads)
        self._objective = objective_for(self._tier, self._encoding.classes)
        self._model = load_tuned(
            published.base_folder, published.folder, self._tier, self._runtime, self._encoding
        )
        self._opening: list[Message] = [{"role": "system", "content": system}] if system else []
        self._turns: list[Message] = []
        self._folder = ImageFolder()
        self._images: list[Path] = []
        self._waiting: list[Path] = []

    @property
    def generates(self) -> bool:
        return not isinstance(self._objective, Classification)

    @property
    def remembers(self) -> bool:
        """Whether the next answer would see an earlier turn."""
        return bool(self._turns)

    def forget(self) -> None:
        self._turns, self._images, self._waiting = [], [], []
        self._folder.clear()

    def show(self, path: str) -> None:
        """The image goes with the next turn."""
        if not path:
            raise UserError("Name the image's file, as in `/image scan.png`.")
        try:
            self.prompts.image_tokens()
            image = ImageFinder(Path(), ANYWHERE).find(path)
            self._waiting += self._folder.add([ImageNames()(image)], [image])
        except Unencodable:
            raise UserError("This tier reads only text.") from None
        except Rejected as rejected:
            raise UserError(f"{rejected.detail}.") from None

    def answer(self, text: str, max_new_tokens: int, streamer: Any = None) -> Message:
        """Only a model with a chat template sees earlier turns. One trained on plain text continues it."""
        waiting, self._waiting = self._waiting, []
        marks = "" if IMAGE_MARK in text else IMAGE_MARK * len(waiting)
        question: Message = {"role": "user", "content": marks + text}
        is_chat = self._tier.task == "chat" and bool(self.prompts.tokenizer.chat_template)
        continues = self._tier.task == "chat" and not is_chat
        if continues:
            prompt = self.prompts.text.ids(self.prompts.text.escape(text), framed=True)
        else:
            try:
                turns = [*self._opening, *self._turns, question]
                prompt = self.prompts.ids(turns, images=self._images + waiting)
            except Unencodable as error:
                raise UserError(f"This turn cannot be answered: {error}.") from None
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
            self._images += waiting
        return reply
