"""The loop of tare's Python helper. The first line of input has the modules' sources by name, and each further line
calls a function of the last module. Every line gets one line of JSON in reply."""

import json
import signal
import sys
from types import ModuleType
from typing import Any


def reply(value: dict[str, Any]) -> None:
    sys.stdout.write(json.dumps(value) + "\n")
    sys.stdout.flush()


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    for name, source in json.loads(sys.stdin.buffer.readline()).items():
        module = sys.modules[name] = ModuleType(name)
        exec(compile(source, name, "exec", dont_inherit=True), vars(module))
    reply({})
    for line in sys.stdin.buffer:
        try:
            request = json.loads(line)
            reply(getattr(module, request.pop("call"))(**request))
        except MemoryError:
            reply({"error": "it takes more memory than the limit"})
        except Exception as error:
            reply({"error": ascii(error) if not str(error) else str(error).encode(errors="replace").decode()})


serve()
