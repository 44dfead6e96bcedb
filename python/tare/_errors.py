class Error(Exception):
    """A failure that the caller can mend. `file` and `place` (a tensor, key, line or option) may be empty."""

    def __init__(self, cause: str, remedy: str = "", file: str = "", place: str = "") -> None:
        super().__init__(cause, remedy, file, place)
        self.cause = cause
        self.remedy = remedy
        self.file = file
        self.place = place

    def __str__(self) -> str:
        message = ": ".join(_printable(part) for part in (self.file, self.place, self.cause) if part)
        return f"{message}\n  fix: {_printable(self.remedy)}" if self.remedy else message


class InputError(Error, ValueError):
    """A file or an option is wrong. The program exits with 2 for this."""


class MachineError(Error):
    """The disk, the memory or the network failed. The program exits with 3 for this."""


def _printable(text: str, limit: int = 2000) -> str:
    """A name from a model's file must not drive a terminal."""
    if len(text) > limit:
        text = f"{text[: limit // 2]}...{text[-limit // 2 :]}"
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
