"""A reply as a row's content, or the reason to refuse it."""

import re
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass

from tiertune.data.content import content_id
from tiertune.data.fields import parse_json, plain_name
from tiertune.data.identifiers import redact
from tiertune.data.notes import Notes
from tiertune.data.reasons import Reason, Rejected
from tiertune.data.shapes import Shaper, absent_fields
from tiertune.data.turns import answer_turn
from tiertune.errors import UserError
from tiertune.files import Json
from tiertune.generation.exchange import FINISHED, Reply
from tiertune.jobs.generation import Generate
from tiertune.user_code import load_function, what_raised

_FENCED = re.compile(r"^[ \t]*```[\w ]*\n(.*)\n[ \t]*```", re.DOTALL | re.MULTILINE)
_OUTERMOST = re.compile(r"(?:\[\s*)?\{.*\}(?:\s*\])?", re.DOTALL)
_REASON_CHARS = 80


class Refused(Exception):
    """Its text is the reason. Logs and reports show it."""


@dataclass(frozen=True, slots=True)
class Draft:
    """`fields` is what the check and the judge see: the reply's JSON, or its `prompt` and `response`."""

    fields: Json
    content: Json
    unused: list[str]


def json_object(text: str) -> Json:
    """The one object in a reply, which may have thoughts, prose or a code fence around it."""
    text = answer_turn(text)["content"]
    found = (_FENCED.search(text), _OUTERMOST.search(text))
    for part in (text, *(match[match.lastindex or 0] for match in found if match)):
        with suppress(Rejected):
            value = parse_json(part)
            value = value[0] if isinstance(value, list) and len(value) == 1 else value
            if not isinstance(value, dict):
                raise Refused("not one JSON object")
            return value
    raise Refused(Reason.INVALID_JSON.value)


class ReplyReader:
    def __init__(self, job: Generate, variables: Json) -> None:
        """`variables` are those of any one cell."""
        generation, self._key = job.generation, f"{job.config_key}.generate"
        self._source, self._label_lists = job.source, job.ingest.has_label_lists
        self._wants_json, self._schema = generation.wants_json, None
        if (schema := generation.reply_schema) is not None:
            import jsonschema

            validator = jsonschema.validators.validator_for(schema)
            try:
                validator.check_schema(schema)
            except jsonschema.SchemaError as error:
                raise UserError(f"{self._key}.json_schema: {error.message}.") from None
            if re.search(r"'\$(dynamicR|r)ef': '(?!#)", repr(schema)):
                raise UserError(
                    f"{self._key}.json_schema: a `$ref` must start with #, since none is fetched."
                )
            self._schema = validator(schema)
        if place := generation.check_function:
            self._check_file, self._check = place[0], load_function(f"{self._key}.check", *place)
        self._has_check = place is not None
        known = variables | dict.fromkeys(("prompt", "response", "reasoning"), "")
        if not self._wants_json and (absent := absent_fields(known, self._shaper(known, Notes(), []).fields)):
            raise UserError(
                f"{job.config_key}: a template names '{absent[0]}', which is no variable. If it is a field "
                "of the reply, set `generate.reply_format: json`."
            )

    def read(self, reply: Reply, prompt: str, variables: Json) -> Draft:
        if reply.finish != FINISHED:
            raise Refused(reply.finish)
        said = answer_turn(reply.text, reply.reasoning)
        if not (response := said["content"].strip()):
            raise Refused("empty reply")
        plain = {"prompt": prompt, "response": response}
        if reasoning := said.get("reasoning_content"):
            plain["reasoning"] = reasoning
        fields = self._parsed(response) if self._wants_json else plain
        # Templates can use all of these. Without any, the shape is that of the reply's own fields.
        given = plain | variables | {"response": response}
        own = set(map(plain_name, fields))
        if self._source.prompt or self._source.text:
            own = own if self._wants_json else set()
        beside = {name: value for name, value in given.items() if plain_name(name) not in own}
        row, notes = fields | beside, Notes()
        shaper = self._shaper(row, notes, list(beside))
        try:
            if absent := absent_fields(row, shaper.fields):
                raise Refused(f"no field {absent[0]}")
            content = shaper.content(row)
            content_id(content)
        except Rejected as rejected:
            advice = " (give the source `prompt` and `response`)" * (rejected.reason == Reason.UNKNOWN_SHAPE)
            raise Refused(f"{rejected.reason}{advice}") from None
        if "images" in content:  # A model's word must not decide which files are read.
            raise Refused("names an image")
        return Draft(fields, content, list(notes.unused))

    def check(self, draft: Draft, variables: Json, reply_id: str) -> None:
        if not self._has_check:
            return
        try:
            reason = self._check(deepcopy(draft.fields), deepcopy(variables))
        except (Exception, SystemExit) as error:
            raise UserError(
                f"{self._key}.check: {what_raised(self._check_file, error)} on the reply {reply_id}. It must "
                "take a row and its variables, and judge any row."
            ) from None
        if reason is not None and not (isinstance(reason, str) and reason.strip()):
            what = repr(reason) if isinstance(reason, bool | str) else f"a {type(reason).__name__}"
            raise UserError(f"{self._key}.check returned {what}. It must return None, or a reason as text.")
        if reason:
            raise Refused(redact(" ".join(reason.encode(errors="replace").decode().split()))[:_REASON_CHARS])

    def _parsed(self, text: str) -> Json:
        fields = json_object(text)
        if self._schema and not self._schema.is_valid(fields):
            raise Refused("does not fit json_schema")
        return fields

    def _shaper(self, row: Json, notes: Notes, hidden: list[str]) -> Shaper:
        """One for each reply, so that none is read by what came before it."""
        ignored = [*self._source.ignore_columns, *hidden]
        source = self._source.model_copy(update={"ignore_columns": ignored, "group_by": None})
        return Shaper(source, notes, lambda: [row], benchmark=False, label_lists=self._label_lists)
