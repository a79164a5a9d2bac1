"""A chat template compiled as transformers compiles it, without the cost that it adds to each call."""

from functools import cache
from typing import Any

from jinja2 import Template

_DICT_ATTRIBUTES = frozenset(dir(dict))


@cache
def compiled(source: str) -> Template:
    """The sandbox allows and refuses what it did. Most of a rendering's time went into asking it."""
    from transformers.utils.chat_template_utils import _cached_compile_jinja_template

    # Despite its name it makes a new environment, which no one else uses.
    template = _cached_compile_jinja_template(source)
    sandbox, verdicts = template.environment, dict[tuple[type, str], bool]()
    get_attribute, is_safe = sandbox.getattr, sandbox.is_safe_attribute

    def get_key_or_attribute(owner: Any, name: str) -> Any:
        if type(owner) is dict and name not in _DICT_ATTRIBUTES:
            return owner[name] if name in owner else sandbox.undefined(obj=owner, name=name)
        return get_attribute(owner, name)

    def is_known_safe(owner: Any, name: str, value: Any) -> bool:
        if (key := (type(owner), name)) not in verdicts:
            verdicts[key] = is_safe(owner, name, value)
        return verdicts[key]

    sandbox.getattr, sandbox.is_safe_attribute = get_key_or_attribute, is_known_safe
    template.globals = dict(template.globals)
    result: Template = template
    return result
