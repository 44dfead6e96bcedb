"""scikit-build-core's backend, run with the tools of environment.yml, which are installed on first use."""

import fcntl
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from scikit_build_core import build

ROOT = Path(__file__).resolve().parents[2]
Settings = dict[str, Any] | None


def _replace_environment(variables: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(variables)


@contextmanager
def _tools() -> Iterator[None]:
    before = dict(os.environ)
    listing = subprocess.check_output(["bash", ROOT / "scripts" / "with-tools", "env", "-0"])
    _replace_environment(dict(os.fsdecode(entry).split("=", 1) for entry in listing.split(b"\0") if entry))
    try:
        yield
    finally:
        _replace_environment(before)


def build_wheel(wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None) -> str:
    (ROOT / "build").mkdir(exist_ok=True)
    with (ROOT / "build" / "wheel.lock").open("w") as lock, _tools():
        fcntl.flock(lock, fcntl.LOCK_EX)
        return str(build.build_wheel(wheel_directory, config_settings, metadata_directory))


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: Settings = None) -> str:
    with _tools():
        return str(build.prepare_metadata_for_build_wheel(metadata_directory, config_settings))


def build_sdist(sdist_directory: str, config_settings: Settings = None) -> str:
    return str(build.build_sdist(sdist_directory, config_settings))
