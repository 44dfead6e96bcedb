"""A model's chat template, rendered as transformers renders it. It is a stranger's text, so it runs in a sandbox."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.nodes import Node, Scope
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tare._errors import InputError

_TEMPLATE = "chat_template.jinja"
_TOOL_TEMPLATE = "additional_chat_templates/tool_use.jinja"
_CONFIGS = ["special_tokens_map.json", "chat_template.json", "tokenizer_config.json"]  # Later ones override.
FILES = [_TEMPLATE, _TOOL_TEMPLATE, *_CONFIGS]

_LONGEST = 1 << 24  # Characters; a longer record would be refused anyway.
_TODAY = datetime(2025, 1, 1)  # A real date would change the checkpoint from day to day.
_REMEDY = "render the messages yourself, and give the texts"


class _Generation(Extension):
    """{% generation %} marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012 (Jinja declares it so.)

    def parse(self, parser: Parser) -> Node:
        next(parser.stream)
        return Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        sizes = [abs(side) if isinstance(side, int | float) else len(side) for side in (left, right)]
        if sizes[0] * sizes[1] > _LONGEST or (operator == "**" and sizes[1] > 64):
            raise jinja2.TemplateError(f"the result of `{operator}` is too large")
        return super().call_binop(context, operator, left, right)


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML and sorts keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _settings_in(files: Mapping[str, str]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for name in _CONFIGS:
        try:
            settings |= {key: value for key, value in json.loads(files.get(name, "{}")).items() if value is not None}
        except (ValueError, AttributeError, RecursionError) as error:
            raise InputError("it is not a JSON object", "get the file again", file=name) from error
    return settings


class ChatTemplate:
    def __init__(self, model: str, files: Mapping[str, str]) -> None:
        self._model = model
        settings = _settings_in(files)
        named = {key: value for key, value in settings.items() if key.endswith("_token")}
        spellings = {key: value.get("content") if isinstance(value, dict) else value for key, value in named.items()}
        self._tokens = {key: value for key, value in spellings.items() if isinstance(value, str)}

        listed = settings.get("chat_template")
        sources = {"default": listed}
        if isinstance(listed, list):
            sources = {str(own.get("name")): own.get("template") for own in listed if isinstance(own, dict)}
        default = files.get(_TEMPLATE, sources.get("default"))
        if not isinstance(default, str):
            raise InputError("it has no chat template", _REMEDY, file=model)
        self._default = self._compile(default)
        self._with_tools = self._compile(files.get(_TOOL_TEMPLATE, sources.get("tool_use") or default))

    def _compile(self, source: str) -> jinja2.Template:
        sandbox = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols])
        sandbox.filters["tojson"] = _to_json
        sandbox.globals.update(raise_exception=_raise, strftime_now=lambda form: _TODAY.strftime(form))
        try:
            return sandbox.from_string(source)
        except Exception as error:
            raise InputError(f"its chat template is not valid: {error}", _REMEDY, file=self._model) from error

    def render(self, messages: Sequence[Any], tools: object, place: str) -> str:
        template = self._with_tools if tools else self._default
        variables = {"messages": messages, "tools": tools, "documents": None, "add_generation_prompt": False}
        text = ""
        try:
            for piece in template.generate(self._tokens | variables):
                text += piece
                if len(text) > _LONGEST:
                    _raise(f"its text has more than {_LONGEST} characters")
        except Exception as error:  # A template's expressions can raise anything.
            cause = f"the chat template failed: {error}"
            raise InputError(cause, f"mend the messages, or {_REMEDY}", self._model, place) from error
        return text
