"""vllm_server.py VLLM_LOAD.py: for each folder named on standard input, prints that tool's report as one line.

Importing vLLM is slow and loading a model changes its global state, so this imports it once and forks for each folder.
"""

import contextlib
import importlib
import io
import json
import os
import runpy
import sys


def report_on(vllm_load, folder):
    sys.argv[1:] = [folder]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        vllm_load["main"]()
    return json.loads(printed.getvalue())


def main():
    # Libraries write to standard output too, so the reports get a descriptor of their own.
    reports = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    # Shared experts would open a CUDA stream, and latent attention would need its own GPU backend.
    os.environ.update(VLLM_DISABLE_SHARED_EXPERTS_STREAM="1", VLLM_MLA_DISABLE="1")
    vllm_load = runpy.run_path(sys.argv[1])
    vllm_load["quantization"].get_quantization_config("fp8")  # Imports every quantization method.
    # Once a GPU is claimed, Gemma 4 would import passes that need compiled ops, and Qwen3.5 would open a stream.
    importlib.import_module("vllm.compilation.backends")
    importlib.import_module("vllm.utils.torch_utils")._aux_stream = "no stream"
    # vLLM inspects each new architecture in a new interpreter, which would import everything again.
    importlib.import_module("vllm.model_executor.models.registry")._run_in_subprocess = lambda inspect: inspect()
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            print(json.dumps(report_on(vllm_load, line.rstrip("\n"))), file=reports, flush=True)
            os._exit(0)
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            print(json.dumps({"error": f"the loader exited with {status}"}), file=reports, flush=True)


if __name__ == "__main__":
    main()
