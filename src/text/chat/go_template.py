"""Derives a Go template for Ollama, which runs no Jinja, from what a chat template does with probe messages."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from chat_template import TODAY, RejectedError

Turns = Sequence[tuple[str, str]]
Prompter = Callable[[Turns], str]

SYSTEM, USER, ASSISTANT = ("system", "zqsystemzq"), ("user", "zquserzq"), ("assistant", "zqassistantzq")
CHECK = [
    ("user", 'Is 2 < 3 & "so"?\n\nSay why.'),
    ("assistant", "Yes, it's so.\n- Count"),
    ("user", "次は何"),
    ("assistant", "4"),
    ("user", "Thanks"),
]


@dataclass(frozen=True)
class Frame:
    """The texts around a chat's messages, each named after what it comes before."""

    first_user: str
    assistant: str
    later_user: str
    answer: str
    system: str
    after_system: str
    system_last: bool = False  # Mistral puts the system's text into the last user's turn.

    def prompt(self, system: str, turns: Turns) -> str:
        text = self.system + system + self.after_system if system and not self.system_last else self.first_user
        for index, (role, content) in enumerate(turns):
            text += self.assistant if role == "assistant" else self.later_user if index else ""
            text += system + self.after_system if system and self.system_last and index == len(turns) - 1 else ""
            text += content
        return text + self.answer

    def in_go(self, thinks: bool) -> str:
        """Ollama leaves a last turn of the assistant's open, and learns the tags of thinking from around .Thinking."""
        system = "{{- $.System }}" + literal(self.after_system)
        opening = literal(self.first_user)
        if not self.system_last:
            opening = "{{- if .System }}" + literal(self.system) + system + "\n{{- else }}" + opening + "{{ end }}"
        lines = [
            '{{- $role := "system" }}',
            opening,
            "{{- range $index, $_ := .Messages }}",
            '{{- if eq .Role "assistant" }}' + literal(self.assistant) + "{{ .Content }}{{ $role = .Role }}",
            thinks and "{{- if false }}<think>{{ .Thinking }}</think>{{ end }}",
            '{{- else if ne .Role "system" }}{{ if ne $role "system" }}' + literal(self.later_user) + "{{ end }}",
            self.system_last and "{{- if and $.System (eq (len (slice $.Messages $index)) 1) }}" + system + "{{ end }}",
            "{{- .Content }}{{ $role = .Role }}",
            "{{- end }}{{ end }}",
            '{{- if ne $role "assistant" }}' + literal(self.answer) + "{{ end }}",
        ]
        return "\n".join(line for line in lines if line)


def literal(text: str) -> str:
    """A model's text gets no bare quote or line end, so it can close neither Go's string nor the Modelfile's. Ollama
    drops what Go cannot print from a Modelfile."""

    def escaped(character: str) -> str:
        if character.isprintable() and character not in '"\\' and ord(character) <= 0xFFFF:
            return character
        return "\\n" if character == "\n" else "".join(f"\\x{byte:02x}" for byte in character.encode(errors="replace"))

    parts = text.split(TODAY.strftime("%Y-%m-%d"))
    return "{{ currentDate }}".join('{{- "' + "".join(map(escaped, part)) + '" }}' for part in parts)


def gaps(prompt: Prompter, turns: Turns) -> list[str]:
    """The list is empty unless each message is shown once, and in order."""
    try:
        parts = re.split("(zq[a-z]+?zq)", prompt(turns))
    except RejectedError:
        return []
    return parts[::2] if parts[1::2] == [content for _, content in turns] else []


def find_frame(prompt: Prompter) -> Frame | None:
    plain, with_system = gaps(prompt, [USER, ASSISTANT, USER]), gaps(prompt, [SYSTEM, USER])
    if not plain:
        return None
    # If the template has no place for the system's text, that starts the first user's turn.
    system, after_system, *_ = with_system or (plain[0], "\n\n")
    chats = [
        (text, CHECK[:count]) for text in ("", "Be brief.\nBe kind.")[: 1 + bool(with_system)] for count in (1, 3, 5)
    ]
    expected = [prompt([("system", text)] * bool(text) + turns) for text, turns in chats]
    for system_last in (False, True):
        frame = Frame(plain[0], plain[1], plain[2], plain[3], system, after_system, system_last)
        if [frame.prompt(*chat) for chat in chats] == expected:
            return frame
    return None


def go_template(prompt: Prompter, without_thinking: Prompter) -> str:
    """The result is empty if no frame gives the template's prompts."""
    frame = find_frame(prompt)
    if frame is None:
        return ""
    # Ollama keeps thinking apart from the answer, and so out of later prompts, only if the Go template names it.
    thinks = "zqthoughtzq" not in prompt([USER, ("assistant", "<think>zqthoughtzq</think>Yes"), USER])
    thinks = thinks or frame.answer.rstrip().endswith("<think>")
    other = find_frame(without_thinking) if thinks else None
    if other is None or other == frame:
        return frame.in_go(thinks)
    branches = ["{{- if or .Think (not .IsThinkSet) }}", frame.in_go(True), "{{- else }}", other.in_go(False)]
    return "\n".join([*branches, "{{- end }}"])
