"""Stored examples back to text, to see what is trained on. It needs neither torch nor transformers."""

from collections.abc import Iterable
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

    def _decode(self, ids: list[int]) -> str:
        text: str = self._tokenizer.decode(ids, skip_special_tokens=False)
        return text


def marked(segments: Iterable[Segment]) -> str:
    """For where there is no colour."""
    return "".join(f"[[{segment.text}]]" if segment.trained else segment.text for segment in segments)
