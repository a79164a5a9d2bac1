"""The `generate` of a source: which teacher is asked for rows, with what, and which replies are kept."""

import ipaddress
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from tiertune.config.descent import expanded, within_results
from tiertune.config.section import Name, Section, Text
from tiertune.files import Json

EXAMPLES = "examples"
"""The field of a prompt that the examples fill."""

OWN_TIER = (
    "a tier of this project is made from the corpus that it would write for. Copy its final/ out of "
    "results/, and name the copy."
)

Value = str | int | float


class Teacher(Section):
    model: Text = Field(description="Its name on the server. Without `url`, a Hub id or a folder, run here.")
    url: str | None = Field(None, description="An OpenAI-compatible server, up to and with its `/v1`.")
    revision: Text | None = Field(None, description="A Hub model's branch, tag or commit. Null is `main`.")
    api_key_env: Name = Field(
        "OPENAI_API_KEY", description="The variable, in the environment or `.env`, with the server's key."
    )
    temperature: float = Field(0.8, ge=0, description="0 takes the likeliest token.")
    top_p: float = Field(0.95, gt=0, le=1, description="The share of probability that is sampled from.")
    max_new_tokens: int = Field(1024, ge=1, description="A reply that reaches this is refused as cut off.")
    concurrency: int = Field(16, ge=1, le=1024, description="Requests in flight, or a local model's batch.")
    timeout_seconds: float = Field(600, gt=0, description="A request that takes longer is sent again.")

    @property
    def is_on_this_machine(self) -> bool:
        """By its address alone: what a name resolves to can change."""
        host = urlsplit(self.url or "//localhost").hostname or ""
        with suppress(ValueError):
            address = ipaddress.ip_address(host)
            return address.is_loopback or address.is_unspecified  # vLLM prints 0.0.0.0.
        return host == "localhost"

    def sampling(self) -> Json:
        """What decides a reply. A server may move, and is known by its model's name."""
        return self.model_dump(include={"model", "temperature", "top_p", "max_new_tokens"})

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        if self.url is None:
            if within_results(self.model):
                raise ValueError(OWN_TIER)
            return self
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("`url` must start with https:// or http://, and name a host.")
        if self.revision:
            raise ValueError("`revision` belongs to a Hub model that is run here. Remove it, or `url`.")
        return self


class Judge(Section):
    rubric: Text = Field(description="What a row must be like to pass: a template over the variables.")
    teacher: Teacher | None = Field(None, description="The model that judges. Null is the teacher.")


class Examples(Section):
    source: Name = Field(description="The source whose training rows fill `{examples}` in the prompt.")
    count: int = Field(2, ge=1, description="How many go into each prompt.")


class Generation(Section):
    teacher: Teacher = Field(description="The model that writes the rows.")
    prompt: Text = Field(description="What it is asked: a template over the variables.")
    system: Text | None = Field(None, description="Its system prompt, also a template.")
    variables: Any = Field({}, description="Each variable's values, or a file whose rows are the variables.")
    exclude: list[dict[str, Any]] = Field(
        [], description="Impossible cells: each entry gives some variables a value, or a list of them."
    )
    examples: Examples | None = Field(None, description="Training rows to show in each prompt.")
    rows: int | None = Field(None, ge=1, description="Rows to keep. Null asks once for each row of a file.")
    reply_format: Literal["auto", "json", "text"] = Field(
        "auto", description="`auto` is JSON if there is a `json_schema` or a prompt has that word."
    )
    json_schema: Json | Annotated[list[Text], Field(min_length=1)] | None = Field(
        None, description="The JSON Schema of a reply, or the names of its text fields."
    )
    check: Text | None = Field(
        None, description="`FILE.py:FUNCTION`. `f(row, variables)` returns None, or the reason to refuse."
    )
    judge: Judge | None = Field(None, description="A model's verdict on each row that passed the check.")
    samples: int = Field(1, ge=1, le=1024, description="Replies to each prompt. All that pass are kept.")
    pairs: bool = Field(False, description="A row is a passing and a failing sample, for `objective: dpo`.")
    attempts: int = Field(10, ge=1, description="How often a cell is asked for before it is given up.")
    max_requests: int | None = Field(None, ge=1, description="Stop after this many replies, over all runs.")
    max_tokens: int | None = Field(None, ge=1, description="The same for tokens, read and written.")
    send_rows_off_machine: bool = Field(
        False, description="Allow examples or a file's rows to go to a server that is not on localhost."
    )

    @property
    def matrix(self) -> dict[str, list[Value]]:
        """Empty where the variables are the rows of a file."""
        return {} if self.variables_path else dict(self.variables)

    @property
    def variables_path(self) -> Path | None:
        return expanded(self.variables.replace("\\", "/")) if isinstance(self.variables, str) else None

    @property
    def exclusions(self) -> list[dict[str, list[Value]]]:
        return [{name: _listed(values) for name, values in entry.items()} for entry in self.exclude]

    @property
    def check_function(self) -> tuple[Path, str] | None:
        file, _, function = (self.check or "").rpartition(":")
        return (expanded(file), function) if self.check else None

    @property
    def teachers(self) -> dict[str, Teacher]:
        """By role. A judge is among them only if it is a model of its own."""
        judge = self.judge.teacher if self.judge else None
        return {"teacher": self.teacher} | ({"judge": judge} if judge else {})

    @property
    def rows_per_cell(self) -> int:
        """At most."""
        return self.samples // (2 if self.pairs else 1)

    @property
    def wants_json(self) -> bool:
        if self.reply_format != "auto":
            return self.reply_format == "json"
        return bool(self.json_schema or re.search(r"(?i)\bjson\b", f"{self.system} {self.prompt}"))

    @property
    def reply_schema(self) -> Json | None:
        if not isinstance(self.json_schema, list):
            return self.json_schema
        fields = {name: {"type": "string"} for name in self.json_schema}
        return {"type": "object", "properties": fields, "required": [*fields], "additionalProperties": False}

    def local_paths(self) -> list[Path]:
        check = self.check_function[0] if self.check_function else None
        models = (expanded(one.model) for one in self.teachers.values() if not one.url)
        return [*filter(None, (self.variables_path, check)), *filter(Path.is_dir, models)]

    @field_validator("variables")
    @classmethod
    def _refuse_unusable_values(cls, given: object) -> object:
        if isinstance(given, str) and given.strip() and "\0" not in given:
            return given
        if not isinstance(given, dict):
            raise ValueError("give lists of values, such as {sex: [female, male]}, or the path of a file.")
        for name, values in given.items():
            if not isinstance(name, str) or not re.fullmatch(r"[^\W\d_]\w*", name) or name == EXAMPLES:
                raise ValueError(f"a variable's name is a word other than `{EXAMPLES}`, not '{name}'.")
            if not isinstance(values, list) or not values:
                raise ValueError(f"give `{name}` a list of values.")
            if any(type(value) not in (str, int, float) or value != value for value in values):
                raise ValueError(f"`{name}` takes texts and numbers. Put yes, no, null or a date in quotes.")
            if len(set(map(str, values))) < len(values):
                raise ValueError(f"`{name}` has a value twice.")
        return given

    @field_validator("check")
    @classmethod
    def _require_file_and_function(cls, place: str | None) -> str | None:
        if place and not re.fullmatch(r"[^\0]+\.py:[^\W\d]\w*", place):
            raise ValueError("write it as FILE.py:FUNCTION, such as checks.py:is_sound.")
        return place

    @model_validator(mode="after")
    def _refuse_unknown_exclusions(self) -> Self:
        """A misspelt one would exclude nothing."""
        if self.exclude and self.variables_path:
            raise ValueError("`exclude` is for lists of values. Take those rows out of the file.")
        for entry in self.exclusions:
            if not entry or not all(entry.values()):
                raise ValueError("each entry of `exclude` needs variables and their values.")
            for name, values in entry.items():
                if name not in self.matrix:
                    raise ValueError(f"`exclude` names `{name}`, which is not in `variables`.")
                if unknown := [value for value in values if value not in self.matrix[name]]:
                    raise ValueError(f"`exclude` names {unknown[0]!r}, which is no value of `{name}`.")
        return self

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        if self.rows is None and not self.variables_path:
            raise ValueError("give `rows`, the number of rows to keep.")
        if self.json_schema and self.reply_format == "text":
            raise ValueError("`json_schema` does not go with `reply_format: text`.")
        if self.pairs and (self.samples < 2 or not (self.check or self.judge)):
            raise ValueError("`pairs` needs `samples` of 2 or more, and a `check` or a `judge`.")
        if self.samples > 1 and self.teacher.temperature == 0:
            raise ValueError("at `temperature: 0` all `samples` would be the same.")
        return self

    @model_validator(mode="after")
    def _keep_rows_on_this_machine(self) -> Self:
        if (self.examples or self.variables_path) and not self.send_rows_off_machine:
            for role, teacher in self.teachers.items():
                if not teacher.is_on_this_machine:
                    raise ValueError(
                        f"your rows would be sent to the {role} at {urlsplit(teacher.url or '').hostname}, "
                        "which is not this machine. If they may go there, set `send_rows_off_machine: true`."
                    )
        return self


def teacher_name(source: str, role: str) -> str:
    """Under which a model that runs here is fetched, as a tier's is under the tier's."""
    return f"{source}-{role}"


def _listed(values: Any) -> list[Value]:
    return values if isinstance(values, list) else [values]
