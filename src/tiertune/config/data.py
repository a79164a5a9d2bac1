"""The `data` section: where rows come from, and how they become one corpus."""

import codecs
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, StringConstraints, field_validator, model_validator

from tiertune.config.generation import Generation, Teacher, teacher_name
from tiertune.config.section import Name, Section, Text

DOWNLOADS = Path("data/downloads")

Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-fA-F]{64}$", to_lower=True)]


class Location(Section):
    path: Text | None = Field(None, description="A file, folder or glob. With `url`, where the copy is kept.")
    url: str | None = Field(None, description="A file to download, unless a copy is already at `path`.")
    sha256: Sha256 | None = Field(None, description="The checksum that the file at `url` must have.")

    @property
    def local_path(self) -> Path | None:
        """None for a Hub dataset, whose files are known only once it is fetched."""
        if self.path:
            return Path(self.path.replace("\\", "/")).expanduser()
        if self.url and self.sha256:
            return DOWNLOADS / self.sha256[:12] / (PurePosixPath(urlsplit(self.url).path).name or "data")
        return None

    @model_validator(mode="after")
    def _require_checksum_with_url(self) -> Self:
        if (self.url is None) != (self.sha256 is None):
            raise ValueError("`url` and `sha256` go together. `sha256sum FILE` prints the checksum.")
        if self.url is not None and urlsplit(self.url).scheme not in ("http", "https"):
            raise ValueError("`url` must start with https:// or http://. For a local file, use `path`.")
        return self


class EvalIds(Location):
    """A file of row ids: a JSON list, a JSON object keyed by them, or one id a line."""

    field: Text = Field("_key", description="The field of a row that holds its id.")

    @model_validator(mode="after")
    def _require_location(self) -> Self:
        if self.local_path is None:
            raise ValueError("give `path`, or `url` and `sha256`.")
        return self


class Reading(Section):
    """The settings of a source that decide what its files are read as."""

    encoding: str | None = Field(None, description="The encoding of its text files. Null detects it.")
    columns: Annotated[list[Text], Field(min_length=1)] | None = Field(
        None, description="The names of the columns, in order, for a table that has no header."
    )
    row_per: Literal["paragraph", "line", "file"] | None = Field(
        None, description="What a row of a plain text file is. Null is a paragraph."
    )
    table: Text | None = Field(None, description="The sheet or JSON key to read, where a file has several.")
    prompt: Text | None = Field(None, description="A template for the user's turn, such as `{question}`.")
    response: Text | None = Field(None, description="A template for the answer.")
    reasoning: Text | None = Field(None, description="A template for the reasoning before the answer.")
    text: Text | None = Field(None, description="A template for plain text, in place of the three above.")
    system: Text | None = Field(None, description="A system prompt (a template) for chats that have none.")
    image: Text | Annotated[list[Text], Field(min_length=1)] | None = Field(
        None, description="A template for an image's path from the source's file, or a list of them."
    )
    ignore_columns: list[Text] = Field(
        [], description="Columns that are left out on purpose: not recognised, and not warned of."
    )
    group_by: Text | None = Field(None, description="A field. Rows that agree in it stay on one side.")
    split: Literal["auto", "train", "eval", "test"] = Field(
        "auto", description="The side that the rows go to. Test rows choose nothing, and are reported alone."
    )
    keywords: Literal["oncology"] | Annotated[list[Text], Field(min_length=1)] | None = Field(
        None, description="Keep only rows with one of these whole words. `oncology` is a built-in list."
    )
    min_chars: int | None = Field(None, ge=1, description="Leave out rows with fewer characters.")
    max_chars: int | None = Field(None, ge=1, description="Leave out rows with more characters.")

    @property
    def image_templates(self) -> list[str]:
        templates = [self.image] if isinstance(self.image, str) else self.image or []
        return [template.replace("\\", "/") for template in templates]

    @property
    def image_folders(self) -> list[Path]:
        """What each template spells out before its first field."""
        starts = (template.partition("{")[0] for template in self.image_templates)
        return [Path(start[: start.rfind("/") + 1]).expanduser() for start in starts]

    @field_validator("keywords", mode="before")
    @classmethod
    def _refuse_a_lone_keyword(cls, given: object) -> object:
        if isinstance(given, str) and given != "oncology":
            raise ValueError("give `oncology`, or a list, such as [sarcoma, bone tumour].")
        return given

    @field_validator("ignore_columns", mode="before")
    @classmethod
    def _take_a_lone_column(cls, given: object) -> object:
        """YAML reads a column named 2024 as a number, and an empty key as null."""
        names = given if isinstance(given, list) else [] if given is None else [given]
        return [str(name) if type(name) is int else name for name in names]

    @field_validator("encoding")
    @classmethod
    def _refuse_unknown_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")  # Unlike `lookup`, it refuses codecs that are not for text.
            return name and codecs.lookup(name).name
        except LookupError:
            raise ValueError(
                f"'{name}' is not an encoding. Examples: cp1250, mac-roman, shift-jis."
            ) from None


class Source(Location, Reading):
    hub: Text | None = Field(None, description="The id of a dataset on the Hugging Face Hub.")
    subset: Text | None = Field(None, description="Its subset. Null is the default one.")
    hub_split: Text = Field("train", description="Its split, by the Hub's name.")
    revision: Text | None = Field(None, description="Its branch, tag or commit. Null is `main`.")
    generate: Generation | None = Field(None, description="Synthetic rows from a model, in place of files.")
    eval_ids: EvalIds | None = Field(None, description="Rows that go to eval whatever `split` says.")
    max_rows: int | None = Field(None, ge=1, description="Keep at most this many rows, drawn by the seed.")
    weight: float | None = Field(
        None, gt=0, description="Sources with a weight are thinned until their training rows are in ratio."
    )
    licence: str | None = Field(None, description="Shown in the data report and the audit records.")

    @property
    def locations(self) -> list[Location]:
        return [self, self.eval_ids] if self.eval_ids else [self]

    @property
    def is_remote(self) -> bool:
        return bool(self.hub) or any(location.url for location in self.locations)

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        if sum(place is not None for place in (self.local_path, self.hub, self.generate)) != 1:
            raise ValueError("give one location: `path`, or `url` and `sha256`, or `hub`, or `generate`.")
        if self.generate and (self.split == "test" or self.eval_ids):
            raise ValueError("generated rows are never a test set. Remove `split: test` and `eval_ids`.")
        if self.generate and self.generate.examples and self.split == "eval":
            raise ValueError("rows that are made from training rows cannot be held out. Remove `split`.")
        if self.hub is None and (self.subset or self.revision or self.hub_split != "train"):
            raise ValueError("`subset`, `hub_split` and `revision` belong to a `hub` source.")
        if self.text and (self.prompt or self.response or self.reasoning or self.system):
            raise ValueError(
                "`text` makes plain text. Remove `prompt`, `response`, `reasoning` and `system`."
            )
        if self.text and self.image:
            raise ValueError("an `image` belongs to a question. Replace `text` by `prompt` and `response`.")
        if self.prompt is None and (self.response or self.reasoning):
            raise ValueError("`response` and `reasoning` need a `prompt` as well.")
        if self.split == "test" and (self.eval_ids or self.weight):
            raise ValueError("`split: test` takes every row. Remove `eval_ids` and `weight`.")
        if self.min_chars and self.max_chars and self.min_chars > self.max_chars:
            raise ValueError("`min_chars` is above `max_chars`, so no row could be kept.")
        return self


class Data(Section):
    sources: dict[Name, Source] = Field(min_length=1, description="What the corpus is made of, by name.")
    benchmarks: dict[Name, Source] = Field(
        {},
        description="Test sets, given like sources. Rows that hold one of their prompts are not trained on.",
    )
    eval_fraction: float = Field(0.1, ge=0, lt=1, description="The share held out of `split: auto` rows.")
    max_rejected_fraction: float = Field(
        0.05, ge=0, le=1, description="A source with more malformed or answerless rows stops the build."
    )
    twin_threshold: float = Field(
        0.8, ge=0.5, le=1, description="The word 5-gram Jaccard similarity from which two texts are near."
    )
    remove_near_duplicates: bool = Field(True, description="False removes exact duplicates only.")
    identifiers: Literal["count", "redact", "drop"] = Field(
        "count", description="What happens to rows with a patient's identifiers."
    )

    @property
    def sources_and_benchmarks(self) -> dict[str, Source]:
        return self.sources | self.benchmarks

    @property
    def generations(self) -> list[Generation]:
        return [source.generate for source in self.sources.values() if source.generate]

    @property
    def local_teachers(self) -> dict[str, Teacher]:
        """The teachers and judges that run here, by `teacher_name`."""
        return {
            teacher_name(name, role): teacher
            for name, source in self.sources.items()
            for role, teacher in (source.generate.teachers if source.generate else {}).items()
            if not teacher.url
        }

    def local_paths(self) -> list[Path]:
        """Each file or folder that is read or downloaded to; for a glob, the folder that it starts in."""
        paths = (
            path
            for source in self.sources_and_benchmarks.values()
            for path in (
                source.generate.local_paths()
                if source.generate
                else [place.local_path for place in source.locations]
            )
        )
        return sorted({before_wildcards(path) if path else DOWNLOADS for path in paths})

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        if shared := sorted(self.sources.keys() & self.benchmarks.keys()):
            raise ValueError(f"'{shared[0]}' names both a source and a benchmark. Rename one.")
        for name, source in self.sources.items():
            if source.prompt and not source.response:
                raise ValueError(f"the source '{name}' has a `prompt`, and needs a `response` as well.")
        return self

    @model_validator(mode="after")
    def _refuse_generating_from_held_out_rows(self) -> Self:
        for name, source in self.sources_and_benchmarks.items():
            if source.generate and name in self.benchmarks:
                raise ValueError(
                    f"the benchmark '{name}' has `generate`. Generated rows are never a test set."
                )
            if source.generate and source.generate.examples:
                shown = self.sources.get(named := source.generate.examples.source)
                if shown is None or shown.generate or shown.split in ("eval", "test"):
                    raise ValueError(
                        f"the examples of '{name}' come from '{named}', which must be a source with training "
                        "rows that is not itself generated."
                    )
        return self


def before_wildcards(path: Path) -> Path:
    """A name such as `export [1].csv` is no glob when a file has it."""
    return next(part for part in (path, *path.parents) if part.exists() or not set("*?[") & set(str(part)))
