"""A list of labels as a row's answer, for `problem_type: multi_label`."""

import re
from typing import Any

from tiertune.data.fields import as_text, structure
from tiertune.data.reasons import Reason, Rejected

_LIST = re.compile(r"""\s*\[\s*(?:["'\d\]]|-\d)""")


def label_set(value: Any, name: str, *, wanted: bool) -> str | None:
    """The labels as sorted JSON, so that their order makes no other row. None if `value` is no list."""
    if not (isinstance(value, list) or (isinstance(value, str) and _LIST.match(value))):
        return None
    if not wanted:
        raise Rejected(
            Reason.LABEL_LIST, f"`{name}` is a list, which needs a tier with `problem_type: multi_label`"
        )
    # pandas writes a list into a table's cell as Python spells it.
    given = structure(value.replace("'", '"') if isinstance(value, str) and '"' not in value else value)
    if not all(type(label) in (str, int) and str(label).strip() for label in given):
        raise Rejected(Reason.LABEL_LIST, f"`{name}` holds something other than names or numbers of classes")
    labels = sorted({str(label).strip() for label in given})
    if len(labels) < len(given):
        raise Rejected(
            Reason.LABEL_LIST,
            f"`{name}` repeats a label, as a flag for each class or a tag for each word would. "
            "List the classes that apply, each once",
        )
    return as_text(labels)
