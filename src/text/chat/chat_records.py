"""Turns the forms that people keep chats in into OpenAI's messages, with text as content and arguments as objects."""

import ast
import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

Message = dict[str, Any]

ROLES = {
    "human": "user",
    "prompter": "user",
    "customer": "user",
    "developer": "system",
    **dict.fromkeys(("gpt", "chatgpt", "bard", "bing", "model", "bot", "ai", "agent"), "assistant"),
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
    outer = {key: value for key, value in given.items() if value is not None} if "function" in given else {}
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
    if isinstance(message.get("reasoning"), str):
        message.setdefault("reasoning_content", message["reasoning"])
    if calls:
        message["tool_calls"] = [tool_call(call) for call in (calls if isinstance(calls, list) else [calls])]
    return message


def without_blocks(turn: Any) -> list[Any]:
    """Anthropic's API keeps calls, results and reasoning among a turn's parts, and the Responses API among turns."""
    if not isinstance(turn, dict):
        return [turn]
    if turn.get("type") in ("function_call", "tool_use"):
        function = {"name": turn.get("name"), "arguments": first_of(turn, "arguments", "input")}
        return [{"role": "assistant", "tool_calls": [{"id": first_of(turn, "call_id", "id"), "function": function}]}]
    if turn.get("type") in ("function_call_output", "tool_result"):
        call = first_of(turn, "call_id", "tool_use_id")
        return [{"role": "tool", "tool_call_id": call, "content": first_of(turn, "output", "content")}]
    if turn.get("type") == "reasoning":
        return []  # It is encrypted, or only a summary.
    if not isinstance(turn.get("content"), list):
        return [turn]
    results: list[Any] = []
    own: Message = turn | {"content": []}
    for part in turn["content"]:
        kind = part.get("type") if isinstance(part, dict) else None
        if kind == "tool_result":
            results += without_blocks(part)
        elif kind == "tool_use":
            own["tool_calls"] = (own.get("tool_calls") or []) + without_blocks(part)[0]["tool_calls"]
        elif kind == "thinking":
            own["reasoning_content"] = part.get("thinking")
        else:
            own["content"].append(part)
    return results if results and not own["content"] else [*results, own]


def is_turn(value: Any) -> bool:
    items = ("function_call", "function_call_output", "reasoning")
    return isinstance(value, dict) and ("role" in value or "from" in value or value.get("type") in items)


def turns_of(value: Any, role: str) -> list[Any]:
    """An answer may be a server's whole response."""
    if isinstance(value, str) and value.startswith("{") and any(key in value for key in ('"choices"', '"role"')):
        with suppress(ValueError):
            value = json.loads(value)
    if isinstance(value, dict) and not is_turn(value):
        choice = (value.get("choices") or [value])[0]
        value = first_of(choice, "message", "text", "output", "content")
    if is_turn(value):
        return [value]
    if isinstance(value, list) and all(map(is_turn, value)):
        return value
    return [] if value is None else [{"role": role, "content": value}]


def tool_of(tool: Any) -> Any:
    """Those two APIs also describe a tool without the wrapper that templates expect."""
    if not isinstance(tool, dict) or "name" not in tool or not tool.keys() & {"input_schema", "type"}:
        return tool
    function = {"parameters" if key == "input_schema" else key: value for key, value in tool.items() if key != "type"}
    return {"type": "function", "function": function}


def turns_of_pair(record: dict[str, Any]) -> list[Any]:
    """Alpaca's `input` follows its `instruction`."""
    prompt, more = first_of(record, "instruction", "prompt", "question"), first_of(record, "input", "context")
    if prompt is None:
        prompt = more
    elif isinstance(more, str) and isinstance(prompt, str):
        prompt = f"{prompt}\n\n{more}"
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
    if isinstance(request := unquoted(first_of(record, "request"), "request"), dict):
        record = request | {key: value for key, value in record.items() if value is not None}
    turns = unquoted(first_of(record, "messages", "conversations", "conversation"), "messages")
    chat = Chat(is_pair=turns is None, variables=record.get("chat_template_kwargs") or {})
    chat.tools = [tool_of(tool) for tool in unquoted(first_of(record, "tools"), "tools") or ()] or None
    if not isinstance(turns, list | None):
        raise ValueError("its messages are not a list")

    def add(more: list[Any]) -> None:
        for turn in more:
            chat.messages += (message_of(one, chat) for one in without_blocks(turn))

    add(turns_of_pair(record) if turns is None else turns)
    if turns and chat.messages and chat.messages[-1]["role"] != "assistant":
        add(turns_of(first_of(record, *ANSWERS), "assistant"))
    system = first_of(record, "system", "system_prompt", "instructions")
    if system is not None and chat.messages and chat.messages[0]["role"] != "system":
        chat.messages.insert(0, message_of({"role": "system", "content": system}, chat))
    return chat
