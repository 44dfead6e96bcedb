"""A model's chat template, rendered as transformers renders it, for messages in the form that it expects."""

import json
from collections.abc import Mapping
from datetime import datetime
from itertools import product
from typing import Any, NoReturn

import jinja2
from chat_records import Chat, Message
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.nodes import Node, Scope
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

LONGEST = 1 << 24  # This is in characters. A longer record would be refused anyway.
TODAY = datetime(2025, 1, 1)  # A real date would change the checkpoint from day to day.
PROBE = "zqprobezq"


class RejectedError(Exception):
    """The template does not take these messages, though it may take others."""


class Generation(Extension):
    """{% generation %} marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012 (Jinja declares it so.)

    def parse(self, parser: Parser) -> Node:
        next(parser.stream)
        return Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def reject(message: str) -> NoReturn:
    raise RejectedError(message)


def to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML and sorts keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def said(role: str, *texts: str) -> Message:
    return {"role": role, "content": list(texts)}


class Template:
    """Templates differ in the types that they take, and most drop or misprint the others, so each is probed once."""

    def __init__(self, source: str, tokens: Mapping[str, str]) -> None:
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[Generation, loopcontrols]
        )
        sandbox.filters["tojson"] = to_json
        sandbox.globals.update(raise_exception=reject, strftime_now=lambda form: TODAY.strftime(form))
        self.compiled, self.tokens = sandbox.from_string(source), tokens
        self.takes_text = self.shows_probe([{"role": "user", "content": PROBE}])
        self.takes_parts = self.shows_probe([{"role": "user", "content": [{"type": "text", "text": PROBE}]}])
        call = {"id": "call00001", "type": "function", "function": {"name": "f", "arguments": {"a": PROBE}}}
        calling = [said("user", "?"), said("assistant") | {"tool_calls": [call]}]
        for self.quotes_arguments, self.no_content in product((False, True), ("", None)):
            if self.shows_probe([self.typed(message) for message in calling]):
                return
        self.quotes_arguments, self.no_content = False, ""

    def shows_probe(self, messages: list[Message]) -> bool:
        """In single quotes, it was printed as a part of a Python object."""
        try:
            text = self.run({"messages": messages})
        except RejectedError:
            return False
        return PROBE in text and f"'{PROBE}'" not in text

    def typed(self, message: Message) -> Message:
        texts, typed = message["content"], dict(message)
        if self.takes_parts and (len(texts) > 1 or not self.takes_text):
            typed["content"] = [{"type": "text", "text": text} for text in texts]
        else:
            typed["content"] = "\n".join(texts)
        if "tool_calls" in message and self.takes_text and not any(texts):
            typed["content"] = self.no_content
        if "tool_calls" in message and self.quotes_arguments:
            typed["tool_calls"] = [
                call | {"function": call["function"] | {"arguments": to_json(call["function"]["arguments"])}}
                for call in message["tool_calls"]
            ]
        return typed

    def run(self, variables: dict[str, Any]) -> str:
        usual = {"tools": None, "documents": None, "add_generation_prompt": False}
        pieces, length = [], 0
        try:
            for piece in self.compiled.generate({**self.tokens, **usual, **variables}):
                pieces.append(piece)
                if (length := length + len(piece)) > LONGEST:
                    raise OverflowError(f"its text has more than {LONGEST} characters")
        except (MemoryError, OverflowError, RecursionError, SecurityError):
            raise
        except (jinja2.TemplateError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise RejectedError(str(error)) from error
        return "".join(pieces)

    def render(self, chat: Chat, **variables: Any) -> str:
        messages = [self.typed(message) for message in chat.messages]
        return self.run(chat.variables | {"messages": messages, "tools": chat.tools} | variables)
