"""Stored examples back to text, to see what is trained on. It needs neither torch nor transformers."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from tokenizers import Tokenizer

from tiertune.config.tokens import Tokens
from tiertune.examples import Encoding, Example, Examples
from tiertune.objectives import objective_for
from tiertune.objectives.base import Segment


class Viewer:
    """The training examples of an encode build."""

    def __init__(self, build: Path) -> None:
        self.examples = Examples(build / "train")
        encoding = Encoding.read(build / "encoding.json")
        settings = Tokens(task=encoding.task, problem_type=encoding.problem_type)
        self._objective = objective_for(settings, encoding.classes)
        self._tokenizer = Tokenizer.from_file(str(build / "tokenizer" / "tokenizer.json"))

    def segments(self, example: Example) -> list[Segment]:
        """Runs of trained and untrained text, with the special tokens spelled out."""
        return self._objective.segments(example, self._decode)

    def readable(self, example: Example) -> list[Segment]:
        """With a count in place of each run of one special token, which is most of an image's."""
        if not example.images:
            return self.segments(example)
        ids = example.input_ids.tolist()
        own = {token for image in example.images for token in ids[image.start : image.end]}
        names = (self._decode([token]) for token in own & self._tokenizer.get_added_tokens_decoder().keys())
        runs = re.compile(rf"({'|'.join(map(re.escape, names))})\1+")

        def counted(run: re.Match[str]) -> str:
            return f"{run[1]}*{len(run[0]) // len(run[1])}"

        return [replace(part, text=runs.sub(counted, part.text)) for part in self.segments(example)]

    def _decode(self, ids: list[int]) -> str:
        text: str = self._tokenizer.decode(ids, skip_special_tokens=False)
        return text


def marked(segments: Iterable[Segment]) -> str:
    """For where there is no colour."""
    return "".join(f"[[{segment.text}]]" if segment.trained else segment.text for segment in segments)
