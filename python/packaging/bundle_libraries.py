"""bundle_libraries.py TOOLS PACKAGE: copies the libraries that the package's binaries need into PACKAGE/lib.

Each copy gets a private file name, and each symbol in it a private name. File names alone, as auditwheel gives them,
are too little: torch loads its libstdc++ and OpenMP globally, and their symbols would win over those of the copies.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

OPENED_BY_NAME = ["libonnxruntime.so.1"]
FOUND_BY_NAME = {"OrtGetApiBase"}
# The `cuda` extra installs NVIDIA's libraries in this folder beside the package.
CUDA_BACK_END, NVIDIA_LIBRARIES = "libtare_cuda.so", "$ORIGIN/../../nvidia/cu13/lib"
# Exceptions need the process to have a single unwinder. Every system with glibc has this one.
LEFT_TO_THE_SYSTEM = {"libgcc_s.so.1"}


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def binutil(name: str) -> str:
    return os.environ["CXX"].removesuffix("g++") + name


def private_name(library: str) -> str:
    return "libtare-" + library.removeprefix("lib")


@cache
def needed_by(binary: Path) -> list[str]:
    return output_of("patchelf", "--print-needed", binary).split()


def libraries_for(binaries: list[Path], folder: Path) -> set[str]:
    """The names of all that they need from the folder, directly or not."""
    found: set[str] = set()
    pending = OPENED_BY_NAME + [name for binary in binaries for name in needed_by(binary)]
    while pending:
        name = pending.pop()
        if name not in found and name not in LEFT_TO_THE_SYSTEM and (folder / name).exists():
            found.add(name)
            pending += needed_by(folder / name)
    return found


def symbols_of(binary: Path, *options: str) -> set[str]:
    """Without the names of symbol versions, which are listed as absolute symbols."""
    listing = output_of(binutil("nm"), "--dynamic", "--portability", *options, binary)
    return {name.partition("@")[0] for name, kind, *_ in map(str.split, listing.splitlines()) if kind != "A"}


def detach(binary: Path, tools: Path) -> None:
    """Overwrites two kinds of text, each with another of its length."""
    prefix = os.fsencode(tools)
    # OpenSSL and Kerberos would read settings and plug-ins from the build's folder, whoever owns that path later.
    contents = binary.read_bytes().replace(prefix, b"/dev/null".ljust(len(prefix), b"/"))
    # LLVM's OpenMP aborts if it finds this mark of another copy, such as MKL's, lest their symbols mix. These cannot.
    binary.write_bytes(contents.replace(b"__KMP_REGISTERED_LIB_", b"__KMP_TARE_OWNED_LIB_"))


def relink(binary: Path, *, libraries: set[str], symbols: set[str], folder: Path, tools: Path) -> None:
    places = [f"$ORIGIN/{os.path.relpath(folder, binary.parent)}"] + [NVIDIA_LIBRARIES] * (binary.name == CUDA_BACK_END)
    edits = ["--force-rpath", "--set-rpath", ":".join(places)]
    if binary.parent == folder:
        edits += ["--set-soname", binary.name]
    for name in sorted(libraries.intersection(needed_by(binary))):
        edits += ["--replace-needed", name, private_name(name)]
    output_of(binutil("strip"), "--strip-unneeded", binary)
    output_of("patchelf", *edits, binary)
    with tempfile.NamedTemporaryFile("w") as renames:
        renames.writelines(f"{name} {name}.tare\n" for name in sorted(symbols & symbols_of(binary)))
        renames.flush()
        output_of("patchelf", "--rename-dynamic-symbols", renames.name, binary)
    detach(binary, tools)


def list_licences(libraries: set[str], tools: Path, file: Path) -> None:
    files = {str((tools / "lib" / name).resolve().relative_to(tools.resolve())) for name in libraries}
    packages = [json.loads(record.read_text()) for record in sorted((tools / "conda-meta").glob("*.json"))]
    lines = [f"{own['name']} {own['version']}: {own['license']}\n" for own in packages if files & set(own["files"])]
    file.write_text("The libraries here come from these conda-forge packages.\n\n" + "".join(lines))


def main(tools: Path, package: Path) -> None:
    own = [package / "bin" / "tare", *package.glob("_native.*.so"), *package.glob(f"lib/{CUDA_BACK_END}")]
    libraries = libraries_for(own, tools / "lib")
    folder = package / "lib"
    folder.mkdir(exist_ok=True)
    copies = [shutil.copyfile(tools / "lib" / name, folder / private_name(name)) for name in libraries]
    list_licences(libraries, tools, folder / "LICENSES.txt")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        defined = pool.map(lambda library: symbols_of(library, "--defined-only"), copies)
        symbols = set[str]().union(*defined) - FOUND_BY_NAME
        list(pool.map(partial(relink, libraries=libraries, symbols=symbols, folder=folder, tools=tools), own + copies))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
