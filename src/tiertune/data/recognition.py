"""A row's content by the names of its fields, for a source that has no templates."""

from collections import Counter
from collections.abc import Collection
from typing import Any

from tiertune.data import preferences
from tiertune.data.choices import ANSWER_KEYS, Answers, Options, find_options, option_fields
from tiertune.data.conversations import conversation, tool_definitions
from tiertune.data.fields import as_lines, as_text, first_of, is_blank, structure
from tiertune.data.label_lists import label_set
from tiertune.data.reasons import Reason, Rejected
from tiertune.data.rendered import is_rendered, rendered_turns
from tiertune.data.turns import answer_turn, as_turns, paragraphs, read_turns, role_of, user_turn
from tiertune.data.usage import Fields
from tiertune.files import Json
from tiertune.records import Message

LABELS = ("label", "labels")
_CHATS = ("messages", "conversations", "conversation")
_ANSWERS = preferences.ANSWERS
_ANSWERS_TO = {
    "instruction": _ANSWERS,
    "prompt": _ANSWERS,
    "question": _ANSWERS,
    "input": (*_ANSWERS, "target"),
    "history": ("conclusion",),
    "text": (*LABELS, "summary", "target", "translation"),
    "query": _ANSWERS,
    "problem": ("solution", *_ANSWERS),
}
_PROMPTS = ("instruction", "prompt", "question")
_ALL_PROMPTS = (*_PROMPTS, "input", "query", "problem")
_NEVER_PLAIN_TEXT = (*_PROMPTS, *_ANSWERS)
_REASONING = ("reasoning", "reasoningcontent", "complexcot")
_PASSAGES = ("passage", "passages", "contexts")
_PASSAGES_IF_PROSE = ("article", "paragraph", "story", "document", "documents", "background", "vignette")
_MAY_BE_PASSAGES = frozenset((*_PASSAGES, *_PASSAGES_IF_PROSE, "text"))

_SHINGLE_WORDS = 5


def is_recognised(names: Collection[str], *, benchmark: bool) -> bool:
    return bool(
        first_of(_CHATS, names)
        or _pair(names)
        or (first_of(preferences.CHOSEN, names) and first_of((*_ALL_PROMPTS, *preferences.REJECTED), names))
        or ("text" in names and not first_of(_NEVER_PLAIN_TEXT, names))
        or (benchmark and first_of(_PROMPTS, names))
    )


def what_no_template_mends(names: Collection[str]) -> str | None:
    if "inputids" in names:
        return "It holds token ids, and each tier needs text to make its own."
    if "completions" in names and "labels" in names:
        return "It labels the steps of answers, to train a reward model, which tiertune does not do."
    return None


def what_is_missing(names: Collection[str]) -> str:
    """Why rows with these fields are not recognised, where their names tell."""
    if first_of(_ALL_PROMPTS, names):
        return "It has prompts, and no column with a name that is known for answers."
    if first_of(_ANSWERS, names):
        return "It has answers, and no column with a name that is known for prompts."
    return "No column has a name that is known for prompts or texts."


class Recogniser:
    """A benchmark needs no answers, so there a prompt alone is a text."""

    def __init__(
        self, answers: Answers, changes: Counter[str], *, benchmark: bool, label_lists: bool
    ) -> None:
        self._answers, self._changes, self._benchmark = answers, changes, benchmark
        self._label_lists = label_lists

    def content(self, row: Fields) -> Json:
        # A table of mixed shapes has every column in every row, so the filled ones decide first.
        filled = row.filled()
        for names in (filled, row.keys):
            chat = first_of(_CHATS, names)
            tested = first_of(_PROMPTS, names) if self._benchmark and not chat else None
            if tested and not _prompt_turns(row.peek(tested)):
                return self.text(_bare_question(row, tested))
            if chosen := preferences.chosen_field(row, row.keys if "rejected" in filled else names):
                return self._preferred(row, chosen, chat or first_of(_ALL_PROMPTS, names))
            if chat:
                return self._chat(row, _answered(row, _chat_turns(row, chat), self._label_lists))
            if pair := _pair(names):
                return self._chat(row, self._exchange(row, *pair))
            is_alone = not first_of(_NEVER_PLAIN_TEXT, filled) and not first_of(_ANSWERS_TO["text"], row.keys)
            if "text" in names and is_alone:
                return self.text(as_text(row.take("text")))
        if first_of(_PROMPTS, filled):
            raise Rejected(Reason.NO_ANSWER)
        raise Rejected(Reason.NO_PROMPT if first_of(_ANSWERS, filled) else Reason.UNKNOWN_SHAPE)

    def text(self, text: str) -> Json:
        if is_blank(text):
            raise Rejected(Reason.EMPTY_TEXT)
        if not is_rendered(text):
            return {"text": text}
        messages = conversation(read_turns(rendered_turns(text), Fields({}), ""), self._changes)
        self._changes["chat markup turned into messages"] += 1
        return {"messages": messages}

    def _exchange(self, row: Fields, prompt: str, answer: str) -> list[Message]:
        if (options := find_options(row)) and _prompt_turns(row.peek(prompt)):
            options = None
        asked, value = _asked(row, prompt, options), row.peek(answer)
        spelt_out = self._answers.spelt_out(value, options) if options and not as_turns(value) else None
        return asked + _reply(row, answer, self._label_lists, spelt_out)

    def _preferred(self, row: Fields, chosen: str, prompt: str | None) -> Json:
        better = preferences.side(row, chosen)
        rejected = preferences.rejected_field(row)
        row.take(chosen)
        if preferences.is_whole(better):
            for name in (*_CHATS, *_ALL_PROMPTS):
                if row.peek(name) in (row.peek(chosen), *(turn["content"] for turn in better)):
                    row.take(name)
            return self._chat(row, better)
        if not prompt:
            if as_turns(row.peek(chosen)):
                raise Rejected(Reason.NO_PROMPT)
            texts = (as_text(row.peek(name or "")) for name in (chosen, rejected))
            question, good, bad = preferences.split_at_difference(*texts)
            return self._chat(row, *([user_turn(question), answer_turn(text)] for text in (good, bad)))
        asked = _chat_turns(row, prompt) if prompt in _CHATS else _asked(row, prompt, find_options(row))
        worse = preferences.side(row, rejected) if rejected else []
        asked = preferences.without_answer(asked, [better, worse])
        return self._chat(row, asked + better, worse if preferences.is_whole(worse) else asked + worse)

    def _chat(self, row: Fields, turns: list[Message], worse: list[Message] | None = None) -> Json:
        """`worse` is the whole of a pair's other conversation, where the caller has it."""
        system = []
        if (name := row.first(("system", "systemprompt"))) and (given := row.take(name)):
            system = read_turns([{"role": "system", "content": given}], row, name)
            self._changes["a system prompt taken from their `system` field"] += 1
        messages = conversation(system + turns, self._changes)
        content: Json = {"messages": messages}
        name = row.first(("tools", "functions"))
        if name and (tools := tool_definitions(row.take(name) or None)):
            content["tools"] = tools
        if name := preferences.rejected_field(row):
            worse = worse or preferences.in_place_of_answer(turns, preferences.side(row, name))
            if last := preferences.worse_answer(messages, system + worse):
                row.take(name)
                if last == messages[-1]:
                    self._changes["a rejected answer that equals the chosen one, so no pair"] += 1
                else:
                    content["rejected"] = last
        return content


def _pair(names: Collection[str]) -> tuple[str, str] | None:
    for prompt, answers in _ANSWERS_TO.items():
        if prompt in names and (answer := first_of(answers, names)):
            return prompt, answer
    question, answer = first_of(_ALL_PROMPTS, names), first_of(ANSWER_KEYS, names)
    return (question, answer) if question and answer and option_fields(tuple(sorted(names))) else None


def _chat_turns(row: Fields, name: str) -> list[Message]:
    return read_turns(structure(row.take(name)), row, name)


def _answered(row: Fields, turns: list[Message], label_lists: bool) -> list[Message]:
    """A chat that ends in a question may have its answer beside it, and one with no answer its label."""
    if not turns or turns[-1]["role"] != "user":
        return turns
    name = row.first(_ANSWERS)
    if not name and all(turn["role"] != "assistant" for turn in turns):
        name = first_of((*_ANSWERS, "label"), row.keys)
    return turns + _reply(row, name, label_lists) if name else turns


def _reply(row: Fields, name: str, label_lists: bool, text: str | None = None) -> list[Message]:
    value = row.take(name)
    if turns := as_turns(value):
        return read_turns(turns, row, name)
    if text is None and name in LABELS:
        text = label_set(value, name, wanted=label_lists)
    thoughts = [as_text(row.take(reasoning))] if (reasoning := row.first(_REASONING)) else []
    return [answer_turn(text or as_text(value), *thoughts)]


def _asked(row: Fields, prompt: str, options: Options | None) -> list[Message]:
    """The turns before the answer."""
    value = row.peek(prompt)
    if isinstance(value, dict) and as_turns(value.get("messages")):
        return _chat_turns(row.inner(prompt, row.take(prompt)), "messages")
    if turns := _prompt_turns(value):
        row.take(prompt)
        return read_turns(turns, row, prompt)
    earlier = _earlier_turns(row) if prompt != "history" else []
    return [*earlier, user_turn(_question(row, prompt, _passages(row, prompt), options))]


def _prompt_turns(value: Any) -> list[Any] | None:
    """A finished chat in a cell is a text to be judged, not the start of this one."""
    if isinstance(value, list) and value and all(isinstance(turn, dict) and "role" in turn for turn in value):
        return value
    turns = as_turns(value)
    return turns if turns and role_of(turns[-1]) != "assistant" else None


def _question(row: Fields, prompt: str, passages: list[str], options: Options | None = None) -> str:
    """The question and what it is about. A `history` in prose is a patient's, not earlier turns."""
    asking, about = [prompt, "question", "input"], ["context", *passages]
    if "history" in row.keys and not _is_list(row.peek("history")):
        about.append("history")
    if not options:
        texts = [as_text(row.take(name)) for name in asking + about if name in row.keys]
        return paragraphs(dict.fromkeys(texts))
    for name in options.fields:
        row.take(name)
    # As an exam has it, with the options straight after the question.
    texts = [as_lines(row.take(name)) for name in about + asking]
    return paragraphs([*dict.fromkeys(texts), "\n".join(options.lines.values())])


def _bare_question(row: Fields, prompt: str) -> str:
    """What a benchmark's question is found by in any wrapping. A few words say nothing without the rest."""
    question = _question(row, prompt, [])
    if len(question.split()) >= _SHINGLE_WORDS:
        return question
    return _question(row, prompt, _passages(row, prompt), find_options(row))


def _passages(row: Fields, prompt: str) -> list[str]:
    """An `article` may be a number or a title, and Alpaca's `text` is the whole row over again."""
    if prompt not in _ALL_PROMPTS or _MAY_BE_PASSAGES.isdisjoint(row.keys):
        return []
    return [
        name
        for name in row.keys
        if name in _PASSAGES
        or (name in _PASSAGES_IF_PROSE and _is_prose(as_text(row.peek(name))))
        or (
            name == "text"
            and prompt == "question"
            and as_text(row.peek(prompt)) not in as_text(row.peek(name))
        )
    ]


def _is_prose(text: str) -> bool:
    """Scripts without spaces take three bytes a character."""
    return len(text.split(maxsplit=3)) > 3 or len(text.encode(errors="replace")) > 2 * len(text)


def _earlier_turns(row: Fields) -> list[Message]:
    if not _is_list(row.peek("history")):
        return []
    history = structure(row.take("history"))
    if history and all(isinstance(turn, dict) for turn in history):
        return read_turns(history, row, "history")
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in history):
        raise Rejected(Reason.MALFORMED_CHAT, "`history` is not a list of [question, answer] pairs")
    return [
        turn for asked, said in history for turn in (user_turn(as_text(asked)), answer_turn(as_text(said)))
    ]


def _is_list(value: Any) -> bool:
    return isinstance(value, list) or (
        isinstance(value, str) and value.lstrip().startswith(("[]", "[[", "[{"))
    )
