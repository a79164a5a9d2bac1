"""A chat template compiled as transformers compiles it, and quicker to render.

Half of a rendering's time goes into asking Jinja's sandbox the same few questions. The shortcuts here
cover only what it always allows: a turn's keys, the methods of text, loops' counters and macros.
"""

from functools import cache
from types import BuiltinMethodType
from typing import Any

from jinja2 import Template
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.utils import Namespace

_DICT_ATTRIBUTES = frozenset(dir(dict))
_HARMLESS = (str, LoopContext, Namespace)


@cache
def compiled(source: str) -> Template:
    from transformers.utils.chat_template_utils import _cached_compile_jinja_template

    # Despite its name it makes a new environment, which no one else uses.
    template: Template = _cached_compile_jinja_template(source)
    sandbox: Any = template.environment
    checked_attribute, checked_call = sandbox.getattr, sandbox.call

    def attribute(owner: Any, name: str) -> Any:
        if (kind := type(owner)) is dict and name not in _DICT_ATTRIBUTES:
            return owner[name] if name in owner else sandbox.undefined(obj=owner, name=name)
        # `format` can reach any attribute of its arguments.
        if kind in _HARMLESS and not name.startswith(("_", "format")):
            try:
                return getattr(owner, name)
            except AttributeError:
                pass
        return checked_attribute(owner, name)

    def call(context: Context, function: Any, /, *arguments: Any, **named: Any) -> Any:
        if type(function) is Macro:
            arguments = (context.eval_ctx, *arguments)
        elif type(function) is not BuiltinMethodType or type(function.__self__) is not str:
            return checked_call(context, function, *arguments, **named)
        named.pop("_loop_vars", None)
        named.pop("_block_vars", None)
        return function(*arguments, **named)

    sandbox.getattr, sandbox.call = attribute, call
    template.globals = dict(template.globals)
    return template
