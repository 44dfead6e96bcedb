from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Progress:
    """How far one task of a job is. A task that succeeds ends with a `fraction` of exactly 1."""

    task: str
    fraction: float
    seconds_left: float | None


class Report(Mapping[str, Any]):
    """The object that the command prints with --json. It is false if a check failed, where the command exits with 1."""

    def __init__(self, fields: dict[str, Any], summary: str, warnings: list[str], passed: bool) -> None:
        self._fields = fields
        self._summary = summary
        self.warnings = warnings
        self.passed = passed

    def __getitem__(self, key: str) -> Any:
        return self._fields[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return self._summary.rstrip("\n")

    def __repr__(self) -> str:
        return f"<tare.Report of {', '.join(self)}>"
