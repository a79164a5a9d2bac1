"""A raw row to a conversation or a text: by the source's templates, or by the names of its fields."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache, partial
from itertools import filterfalse
from typing import Any

from tiertune.config.data import Source
from tiertune.data.choices import Answers, option_fields
from tiertune.data.conversations import conversation
from tiertune.data.fields import MISSING, is_blank, look_up, plain_name
from tiertune.data.images.placing import ImagePlacer
from tiertune.data.label_lists import label_set
from tiertune.data.media import KINDS, refuse_media_fields
from tiertune.data.notes import MAX_UNUSED, Notes
from tiertune.data.reasons import Reason, Rejected
from tiertune.data.recognition import LABELS, Recogniser, is_recognised
from tiertune.data.templates import Template, field_path
from tiertune.data.turns import answer_turn, as_turns, user_turn
from tiertune.data.usage import Fields, is_listed
from tiertune.data.verdicts import VERDICT_COLUMNS, Verdicts
from tiertune.files import Json

_ADDED = ("_file", "_key")


class Shaper:
    """Makes each row's content, and notes what of the row it leaves out.

    `all_rows` reads the source once more, for what a single row cannot tell.
    """

    def __init__(
        self,
        source: Source,
        notes: Notes,
        all_rows: Callable[[], Iterable[Json]],
        *,
        benchmark: bool,
        label_lists: bool,
        subgroups: Collection[str] = (),
    ) -> None:
        self._notes, self._benchmark, self._label_lists = notes, benchmark, label_lists
        given = source.model_dump(
            include={"prompt", "response", "reasoning", "text", "system"}, exclude_none=True
        )
        self._templates = {key: Template(text) for key, text in given.items()}
        self._is_templated = bool(source.prompt or source.text)
        self._ignored = {plain_name(field_path(name.strip("{}"))) for name in source.ignore_columns}
        self._is_subgroup = lru_cache(MAX_UNUSED)(
            partial(is_listed, plain_paths={plain_name(field_path(name)) for name in subgroups})
        )
        self._is_ignored = lru_cache(MAX_UNUSED)(partial(is_listed, plain_paths=self._ignored))
        grouping = [field_path(source.group_by.strip("{}"))] if source.group_by else []
        self._images = ImagePlacer(source, self._is_ignored, notes.changes)
        templates = [*self._templates.values(), *self._images.templates]
        self.fields = [field for template in templates for field in template.fields] + grouping
        """What the config takes from each row."""
        self._bookkeeping = [*grouping, *([field_path(source.eval_ids.field)] if source.eval_ids else [])]

        def rows() -> Iterator[Fields]:
            return (Fields(row, hidden=self._ignored) for row in all_rows())

        self._verdicts = Verdicts(rows)
        self._recogniser = Recogniser(
            Answers(rows, notes.warnings.append), notes.changes, benchmark=benchmark, label_lists=label_lists
        )

    def fits(self, columns: Collection[str]) -> bool:
        """Whether a table with these columns can be read. It tells a header from a title."""
        names = {plain_name(name) for name in columns}
        if self._is_templated:
            wanted = (field for field in self.fields if field not in _ADDED)
            return all(names & {plain_name(field), plain_name(field.partition(".")[0])} for field in wanted)
        return is_recognised(names - self._ignored, benchmark=self._benchmark)

    def content(self, given: Json) -> Json:
        """Its `images` are still as the row names them."""
        row = Fields(given, hidden=self._ignored)
        content = self._templated(given, row) if self._is_templated else self._recogniser.content(row)
        if "system" in self._templates and "messages" in content:
            self._add_system_prompt(content["messages"], given, row)
        row.take_paths(self._bookkeeping)
        row.take_paths(given.keys() & _ADDED)
        row.take_paths(self._images.fields)
        unused = {} if self._benchmark else row.unused()
        self._images.place(content, given, unused)
        if unused:
            self._account_for(unused, row, content)
        return content

    def _add_system_prompt(self, messages: list[Json], given: Json, row: Fields) -> None:
        if messages[0]["role"] != "system" and (system := self._render("system", given, row)):
            messages.insert(0, {"role": "system", "content": system})
            self._notes.changes["the system prompt added"] += 1

    def _account_for(self, unused: Json, row: Fields, content: Json) -> None:
        """Templates say what the answer is, so beside them only the plainest signs reject a row."""
        if self._ignored:
            unused = {path: value for path, value in unused.items() if not self._is_ignored(path)}
        if any(map(_may_change_meaning, unused)):
            is_recognised_chat = "messages" in content and not self._is_templated
            refuse_media_fields(unused, content, by_any_name=is_recognised_chat)
            if "messages" in content and "rejected" not in content:
                terse = is_recognised_chat and not option_fields(tuple(row.keys))
                self._verdicts.judge(unused, content["messages"][-1]["content"], terse=terse)
        self._notes.count_unused(filterfalse(self._is_subgroup, unused))

    def _render(self, key: str, given: Json, row: Fields) -> str:
        def value_of(field: str) -> Any:
            value = look_up(given, field)
            if is_blank(value):
                self._notes.changes[f"nothing in {{{field}}}"] += 1
            return value

        if key not in self._templates:
            return ""
        row.take_paths(self._templates[key].fields)
        return self._templates[key].render(value_of)

    def _templated(self, given: Json, row: Fields) -> Json:
        if self._benchmark:
            key = "text" if "text" in self._templates else "prompt"
            return self._recogniser.text(self._render(key, given, row))
        if "text" in self._templates:
            if field := self._templates["text"].lone_field:
                _refuse_turns(look_up(given, field), field)
            if is_blank(text := self._render("text", given, row)):
                raise Rejected(Reason.EMPTY_TEXT)
            return {"text": text}
        labels = None
        if field := self._templates["response"].lone_field:
            _refuse_turns(value := look_up(given, field), field)
            if self._label_lists or plain_name(field) in LABELS:
                labels = label_set(value, field, wanted=self._label_lists)
        prompt, answer, reasoning = (
            self._render(key, given, row) for key in ("prompt", "response", "reasoning")
        )
        turns = [user_turn(prompt), answer_turn(labels or answer, reasoning)]
        return {"messages": conversation(turns, self._notes.changes)}


def absent_fields(row: Json, fields: Iterable[str]) -> list[str]:
    return [field for field in fields if look_up(row, field) is MISSING]


@lru_cache(MAX_UNUSED)
def _may_change_meaning(path: str) -> bool:
    return plain_name(path) in VERDICT_COLUMNS or bool(KINDS.search(plain_name(path)))


def _refuse_turns(value: Any, field: str) -> None:
    if as_turns(value):
        raise Rejected(
            Reason.MALFORMED_CHAT,
            f"`{field}` holds turns, which a template would write as JSON. Remove the templates",
        )
