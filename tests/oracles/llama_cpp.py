"""The logits that llama.cpp gives for a GGUF file, with an F32 KV cache and without flash attention.

The library runs in a child process, since it aborts on a fault and has an OpenMP of its own.
"""

import ctypes
import json
import os
import subprocess
import sys
import tempfile
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int8, c_int32, c_size_t, c_void_p
from pathlib import Path


class LoadError(Exception):
    """It has the end of llama.cpp's log."""


class LlamaCpp:
    """`with LlamaCpp() as engine: engine.logits(file, ids)` gives [tokens, vocabulary]."""

    def __init__(self):
        self.folder = tempfile.TemporaryDirectory()
        self.log, self.out = Path(self.folder.name, "log"), Path(self.folder.name, "logits")
        self.worker = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        self.folder.cleanup()

    def stop(self):
        if self.worker:
            self.worker.communicate()
            self.worker = None

    def logits(self, file, ids):
        import numpy

        self.log.write_text("")
        if not self.worker:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            with self.log.open("a") as log:
                variables = os.environ | {"GGML_NO_BACKTRACE": "1"}
                self.worker = subprocess.Popen([sys.executable, __file__], stderr=log, env=variables, **pipes)
        print(json.dumps([str(file), list(map(int, ids)), str(self.out)]), file=self.worker.stdin, flush=True)
        if self.worker.stdout.readline() != "done\n":
            self.stop()
            raise LoadError(self.log.read_text(errors="replace")[-2000:])
        return numpy.fromfile(self.out, numpy.float32).reshape(len(ids), -1)


def structure(*runs):
    """Each run is a type and the names of the fields that have it, in llama.h's order."""
    fields = [(name, kind) for kind, names in runs for name in names.split()]
    return type("Structure", (ctypes.Structure,), {"_fields_": fields})


ModelParameters = structure(
    (c_void_p, "devices overrides"),
    (c_int32, "n_gpu_layers split_mode main_gpu"),
    (c_void_p, "tensor_split progress progress_data kv_overrides"),
    (c_bool, "vocab_only use_mmap use_direct_io use_mlock check_tensors use_extra_bufts no_host no_alloc"),
)
ContextParameters = structure(
    (c_int32, "n_ctx n_batch n_ubatch n_seq_max n_rs_seq n_threads n_threads_batch"),
    (c_int32, "ctx_type rope_scaling_type pooling_type attention_type flash_attn_type"),
    (c_float, "rope_freq_base rope_freq_scale yarn_ext_factor yarn_attn_factor yarn_beta_fast yarn_beta_slow"),
    (c_int32, "yarn_orig_ctx"),
    (c_float, "defrag_thold"),
    (c_void_p, "cb_eval cb_eval_data"),
    (c_int32, "type_k type_v"),
    (c_void_p, "abort_callback abort_data"),
    (c_bool, "embeddings offload_kqv no_perf op_offload swa_full kv_unified"),
    (c_void_p, "samplers"),
    (c_size_t, "n_samplers"),
)
Batch = structure((c_int32, "n_tokens"), (c_void_p, "token embd pos n_seq_id seq_id"), (POINTER(c_int8), "logits"))
FUNCTIONS = {
    "llama_model_default_params": [ModelParameters],
    "llama_context_default_params": [ContextParameters],
    "llama_model_load_from_file": [c_void_p, c_char_p, ModelParameters],
    "llama_init_from_model": [c_void_p, c_void_p, ContextParameters],
    "llama_model_get_vocab": [c_void_p, c_void_p],
    "llama_vocab_n_tokens": [c_int32, c_void_p],
    "llama_batch_get_one": [Batch, POINTER(c_int32), c_int32],
    "llama_decode": [c_int32, c_void_p, Batch],
    "llama_get_logits": [c_void_p, c_void_p],
    "llama_free": [None, c_void_p],
    "llama_model_free": [None, c_void_p],
}


def compute(library, file, ids):
    loading = library.llama_model_default_params()
    loading.n_gpu_layers = 0
    model = library.llama_model_load_from_file(os.fsencode(file), loading) or sys.exit("the file did not load")
    running = library.llama_context_default_params()
    running.n_ctx = running.n_batch = running.n_ubatch = len(ids)
    running.n_threads = running.n_threads_batch = int(os.environ.get("OMP_NUM_THREADS", "1"))
    running.flash_attn_type = running.type_k = running.type_v = 0
    context = library.llama_init_from_model(model, running) or sys.exit("the context was not made")
    tokens, wanted = (c_int32 * len(ids))(*ids), (c_int8 * len(ids))(*[1] * len(ids))
    batch = library.llama_batch_get_one(tokens, len(ids))
    batch.logits = wanted
    if library.llama_decode(context, batch) != 0:
        sys.exit("the tokens were not decoded")
    count = len(ids) * library.llama_vocab_n_tokens(library.llama_model_get_vocab(model))
    logits = ctypes.string_at(library.llama_get_logits(context), 4 * count)
    library.llama_free(context)
    library.llama_model_free(model)
    return logits


def serve():
    library = ctypes.CDLL(Path(os.environ["TARE_GGUF_ENGINES"], "lib", "libllama.so"))
    for name, (result, *arguments) in FUNCTIONS.items():
        getattr(library, name).restype, getattr(library, name).argtypes = result, arguments
    library.llama_backend_init()
    for line in sys.stdin:
        file, ids, out = json.loads(line)
        Path(out).write_bytes(compute(library, file, ids))
        print("done", flush=True)


if __name__ == "__main__":
    serve()
