"""What tare asks of a model's chat template. That is a stranger's code, so this process first gives up what it can."""

import importlib
import json
import os
import re
import resource
import signal
from bisect import bisect_left
from dataclasses import replace
from functools import partial
from typing import Any

from chat_records import Chat, Message, chat_of
from chat_template import RejectedError, Template, said
from go_template import Turns, go_template

SECONDS = 10  # This much processor time is allowed for each text that is rendered.
MEMORY = 1 << 30
MOST_CHECKED = 200  # Looking for a message may take a pass over the text.
MARK = "\ue000"  # It is for private use, so no template has it.

Reply = dict[str, Any]
templates: dict[str, Template] = {}


def start_clock() -> None:
    signal.setitimer(signal.ITIMER_PROF, SECONDS)


def confine() -> None:
    # Jinja imports these late, when no file can be opened any more.
    for name in ("jinja2.debug", "encodings.unicode_escape", "pprint", "textwrap", "time", "unicodedata"):
        importlib.import_module(name)
    os.environ.clear()
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    for kind in (resource.RLIMIT_NOFILE, resource.RLIMIT_NPROC, resource.RLIMIT_FSIZE, resource.RLIMIT_CORE):
        resource.setrlimit(kind, (0, 0))
    if not 0 <= resource.getrlimit(resource.RLIMIT_AS)[1] <= MEMORY:
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))


def load(sources: dict[str, str], tokens: dict[str, str]) -> Reply:
    confine()
    start_clock()
    templates.update({name: Template(source, tokens) for name, source in sources.items()})
    return {}


def render(chat: Chat, **variables: Any) -> str:
    start_clock()
    return templates["tool_use" if chat.tools and "tool_use" in templates else "default"].render(chat, **variables)


def shared_start(one: str, other: str) -> int:
    ends = range(1, min(len(one), len(other)) + 1)
    return bisect_left(ends, True, key=lambda end: one[:end] != other[:end])


def blanked(message: Message) -> Message:
    changes: Message = {key: MARK for key in ("reasoning", "reasoning_content", "thinking") if message.get(key)}
    if any(message["content"]):
        changes["content"] = [MARK]
    if "tool_calls" in message:
        blank = {"function": {"name": MARK, "arguments": {MARK: MARK}}}
        changes["tool_calls"] = [call | blank for call in message["tool_calls"]]
    return message | changes


def answers_in(chat: Chat, text: str, most: int) -> list[tuple[int, int]]:
    """An assistant's turn lies where the text changes if that turn is blanked. The offsets are in bytes."""
    spans = []
    for index, message in enumerate(chat.messages):
        if message["role"] != "assistant":
            continue
        other = render(replace(chat, messages=[*chat.messages[:index], blanked(message), *chat.messages[index + 1 :]]))
        if other == text:
            continue
        first = shared_start(text, other)
        if first >= most:
            break
        end = len(text) - shared_start(text[first:][::-1], other[first:][::-1])
        spans.append((len(text[:first].encode()), len(text[:end].encode())))
    return spans


def joined(chat: Chat) -> tuple[str, list[tuple[int, int]]]:
    text, spans = "", []
    for message in chat.messages:
        turn = "\n".join(message["content"])
        text += "" if not text or text[-1].isspace() or turn[:1].isspace() else "\n"
        if message["role"] == "assistant":
            spans.append((len(text.encode()), len((text + turn).encode())))
        text += turn
    return text, spans


def is_shown(message: Message, text: str) -> bool:
    """It goes by the last word, since templates trim and escape the content, and drop the reasoning at its start."""
    words = re.findall("[A-Za-z0-9]+", "\n".join(message["content"]).rpartition("</think>")[2][-200:])
    calls = [call["function"]["name"] for call in message.get("tool_calls", ())]
    return all(word in text for word in calls or words[-1:])


def record(source: str, answers_within: int) -> Reply:
    start_clock()
    try:
        chat = chat_of(json.loads(source))
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        return {"malformed": str(error)}
    if not any("".join(turn["content"]).strip() or "tool_calls" in turn for turn in chat.messages):
        return {"text": ""}
    if not templates and not chat.is_pair:
        return {"needs_template": True}
    try:
        text, answers = (render(chat), []) if templates else joined(chat)
        if templates and answers_within:
            answers = answers_in(chat, text, answers_within)
    except RejectedError as error:
        return {"rejected": str(error)}
    return {
        "text": text.encode(errors="replace").decode(),  # JavaScript cuts strings in the middle of an emoji.
        "answers": answers,
        "other_parts": chat.other_parts,
        "unshown": sum(not is_shown(message, text) for message in chat.messages[:MOST_CHECKED]),
    }


def prompt(turns: list[tuple[str, str]], answer_start: str) -> Reply:
    messages = [said(role, text) for role, text in turns]
    if not answer_start:
        return {"text": render(Chat(messages), add_generation_prompt=True)}
    text = render(Chat([*messages, said("assistant", answer_start + MARK)]))
    if MARK not in text:
        raise ValueError("it leaves out the assistant's last turn")
    return {"text": text[: text.rindex(MARK)]}


def in_go(bos: str) -> Reply:
    def prompt_for(turns: Turns, **variables: Any) -> str:
        chat = Chat([said(role, text) for role, text in turns])
        return render(chat, add_generation_prompt=True, **variables).removeprefix(bos)

    return {"text": go_template(prompt_for, partial(prompt_for, enable_thinking=False))}


def user_turn_opening() -> Reply:
    """A first turn may come after a long system prompt, so this is what a second one adds."""
    exchange = [said("user", "?"), said("assistant", MARK)]
    between = render(Chat([*exchange, said("user", MARK)])).split(MARK)[1]
    ending = render(Chat(exchange)).split(MARK)[1]
    if between.startswith(ending):
        return {"text": between.removeprefix(ending)}
    # The template ends a last turn in a way of its own, so this is what the first turn and the second both open with.
    first = render(Chat([said("user", MARK)])).split(MARK)[0]
    return {"text": between[len(between) - shared_start(first[::-1], between[::-1]) :]}
