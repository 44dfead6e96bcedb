"""Turns the forms that people keep chats in into OpenAI's messages, with text as content and arguments as objects."""

import ast
import json
from dataclasses import dataclass, field
from typing import Any

Message = dict[str, Any]

ROLES = {
    "human": "user",
    "prompter": "user",
    "developer": "system",
    **dict.fromkeys(("gpt", "chatgpt", "bard", "bing", "model", "bot", "ai"), "assistant"),
    **dict.fromkeys(("function", "function_response", "observation"), "tool"),
}
ANSWERS = ("output", "completion", "response", "answer", "chosen")


@dataclass
class Chat:
    messages: list[Message] = field(default_factory=list)
    tools: Any = None
    variables: dict[str, Any] = field(default_factory=dict)  # These are further ones for the template.
    is_pair: bool = False  # It was a prompt and its answer, which a model without a template can take as text.
    other_parts: int = 0  # So many pictures, sounds and the like were left out.


def unquoted(value: Any, name: str) -> Any:
    """A table's cell holds a list as JSON, or as pandas prints it."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value or "null")
    except ValueError:
        try:
            return ast.literal_eval(value)
        except (ValueError, SyntaxError):
            raise ValueError(f"`{name}` is a string that holds no JSON") from None


def first_of(record: dict[str, Any], *keys: str) -> Any:
    """pandas writes a missing value as NaN, which is the one value that differs from itself."""
    values = (record.get(key) for key in keys)
    return next((value for value in values if value not in (None, "", []) and value == value), None)


def texts_of(content: Any, chat: Chat) -> list[str]:
    if not isinstance(content, list):
        return [content if isinstance(content, str) else "" if content is None else json.dumps(content)]
    texts = [part.get("text") if isinstance(part, dict) else part for part in content]
    chat.other_parts += sum(not isinstance(text, str) for text in texts)
    return [text for text in texts if isinstance(text, str)]


def tool_call(given: Any) -> dict[str, Any]:
    function = given.get("function", given) if isinstance(given, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise ValueError("a tool call has no function's `name`")
    arguments = function.get("arguments") or {}
    try:
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    except ValueError:
        arguments = {"arguments": arguments}  # Models do write broken JSON, and logs keep it.
    outer = given if "function" in given else {}
    return {"type": "function", **outer, "function": function | {"arguments": arguments}}


def message_of(turn: Any, chat: Chat) -> Message:
    """`content` is a list of texts."""
    role = first_of(turn, "role", "from") if isinstance(turn, dict) else None
    if not isinstance(role, str):
        raise ValueError(f"message {len(chat.messages) + 1} has no `role` or `from`")
    content = turn.get("content", turn.get("value", turn.get("text")))
    calls = unquoted(first_of(turn, "tool_calls", "function_call"), "tool_calls")
    if role == "function_call":
        role, content, calls = "assistant", None, unquoted(content, "function_call")
    used = ("from", "value", "text", "tool_calls", "function_call")
    message = {key: value for key, value in turn.items() if value is not None and key not in used}
    if not calls and not turn.keys() & {"content", "value", "text"}:
        raise ValueError(f"message {len(chat.messages) + 1} has no `content` or `value`")
    message |= {"role": ROLES.get(role.lower(), role.lower()), "content": texts_of(content, chat)}
    if calls:
        message["tool_calls"] = [tool_call(call) for call in (calls if isinstance(calls, list) else [calls])]
    return message


def turns_of(value: Any, role: str) -> list[Any]:
    if isinstance(value, list) and all(isinstance(turn, dict) and turn.keys() & {"role", "from"} for turn in value):
        return value
    return [] if value is None else [{"role": role, "content": value}]


def turns_of_pair(record: dict[str, Any]) -> list[Any]:
    """Alpaca's `input` follows its `instruction`."""
    prompt, more = first_of(record, "instruction", "prompt", "question"), first_of(record, "input", "context")
    if isinstance(more, str) and isinstance(prompt, str | None):
        prompt = more if prompt is None else f"{prompt}\n\n{more}"
    turns = []
    for asked, answered in unquoted(first_of(record, "history"), "history") or ():
        turns += turns_of(asked, "user") + turns_of(answered, "assistant")
    answer = turns_of(first_of(record, *ANSWERS), "assistant")
    # In some sets of preferences the chosen chat repeats the prompt.
    if len(answer) > 1 and answer[0].get("role") != "assistant":
        return answer
    return turns + turns_of(prompt, "user") + answer


def chat_of(record: Any) -> Chat:
    if isinstance(record, list):
        record = {"messages": record}
    turns = unquoted(first_of(record, "messages", "conversations", "conversation"), "messages")
    chat = Chat(is_pair=turns is None, variables=record.get("chat_template_kwargs") or {})
    chat.tools = unquoted(first_of(record, "tools"), "tools") or None
    if not isinstance(turns, list | None):
        raise ValueError("its messages are not a list")
    for turn in turns_of_pair(record) if turns is None else turns:
        chat.messages.append(message_of(turn, chat))
    system = first_of(record, "system", "system_prompt")
    if system is not None and chat.messages and chat.messages[0]["role"] != "system":
        chat.messages.insert(0, message_of({"role": "system", "content": system}, chat))
    return chat
