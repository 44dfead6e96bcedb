"""The server of loader_server.py for vLLM."""

import contextlib
import importlib
import json
import sys
import tempfile
from pathlib import Path

import loader_server


class SharedImports:
    """vLLM imports much only when a model needs it. The server repeats a fork's imports, so later forks have them."""

    def __init__(self, notes):
        self.notes = notes

    @contextlib.contextmanager
    def noted(self):
        before = set(sys.modules)
        try:
            yield
        finally:
            print(*(name for name in list(sys.modules) if name not in before), file=self.notes, flush=True)

    def repeat(self):
        self.notes.seek(0)
        for name in self.notes.read().split():
            with contextlib.suppress(ImportError):  # Some modules are made at run time.
                importlib.import_module(name)
        self.notes.truncate(0)


def model_and_gpu(request):
    """What vLLM keeps from a load, in caches and in its classes, depends on these alone."""
    config = json.loads((Path(request["folder"]) / "config.json").read_text())
    return {key: config[key] for key in config.keys() - {"quantization_config", "transformers_weights"}}, request["gpu"]


def main():
    answers = loader_server.take_standard_output()
    # vLLM is installed without bytecode, and is several times slower to import from its source.
    sys.dont_write_bytecode, sys.pycache_prefix = False, str(Path(sys.prefix) / "bytecode")
    import vllm_loading
    from transformers.conversion_mapping import get_checkpoint_conversion_mapping
    from vllm.model_executor.models import registry
    from vllm.plugins import load_general_plugins

    load_general_plugins()
    vllm_loading.tool.quantization.get_quantization_config("fp8")  # Imports every quantization method.
    get_checkpoint_conversion_mapping("llama")  # Compiles a thousand patterns.
    # vLLM inspects each new architecture in a new interpreter, which would import everything again.
    registry._run_in_subprocess = lambda inspect: inspect()
    with tempfile.TemporaryFile("a+") as notes:
        imports = SharedImports(notes)

        def prepare(_folder):
            with vllm_loading.vllm_device.OnTheCpu():  # Some modules make tensors on the GPU.
                imports.repeat()

        loader_server.serve(answers, imports.noted()(vllm_loading.load), prepare, model_and_gpu)


if __name__ == "__main__":
    main()
