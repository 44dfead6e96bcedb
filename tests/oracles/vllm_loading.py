"""One rank's load of a checkpoint, through ../shared/tools/vllm_load.py, on the GPU of vllm_device.py."""

import functools
import json
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import vllm_device  # isort: skip

import torch
import transformers
import vllm_faults
from vllm import EngineArgs, config
from vllm.transformers_utils import repo_utils
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.worker.workspace import init_workspace_manager

sys.path.append(str(Path(__file__).resolve().parents[3] / "shared" / "tools"))
import vllm_load as tool

# vLLM's CUDA platform takes the place of the tool's own stubs, and stays in force for the post-load steps.
tool.stub_device = lambda: None
tool.platforms = SimpleNamespace(current_platform=vllm_device.Idle(), PlatformEnum=tool.platforms.PlatformEnum)
repo_utils.time = SimpleNamespace(sleep=lambda _: None)  # vLLM waits before it reads a bad config again.

PARSER = EngineArgs.add_cli_args(FlexibleArgumentParser())
DEFAULTS = vars(PARSER.parse_args([]))


def stand_in_for_own_config(stated):
    """Takes the place of the config class that --trust-remote-code would import from the model's folder."""

    class Config(transformers.PreTrainedConfig):
        model_type = stated["model_type"]
        block_configs = property(
            lambda _: [
                SimpleNamespace(**{kind: SimpleNamespace(**unstated | block[kind]) for kind in block})
                for block in stated.get("block_configs", [])
            ],
            lambda *_: None,
        )

    unstated = {"no_op": False, "n_heads_in_group": None}
    transformers.AutoConfig.register(Config.model_type, Config, exist_ok=True)


def leave_out_phi_towers():
    """They have a fixed size of a gigabyte, and are never quantized."""
    from vllm.model_executor.models import phi4mm

    phi4mm.Phi4MMImageEncoder = phi4mm.AudioEmbedding = torch.nn.Identity
    phi4mm.Phi4MMForCausalLM.hf_to_vllm_mapper.orig_to_new_substr["embed_tokens_extend"] = None


def until_a_kernel(step):
    """A quantization method's post-load step, taken once for each layer and for as long as it needs no GPU."""
    done = set()

    def once(layer):
        if layer not in done:
            done.add(layer)
            with vllm_device.up_to_a_kernel():
                step(layer)

    return once


class Audit(tool.Audit):
    """The tool makes one once the model is built, which is our way to that model."""

    latest = None

    def __init__(self, model, report):
        super().__init__(model, report)
        Audit.latest, self.model, self.config, self.stored = self, model, config.get_current_vllm_config(), {}
        self.layers = {name: layer for name, layer in model.named_modules() if getattr(layer, "quant_method", None)}
        for method in {layer.quant_method for layer in self.layers.values()}:
            method.process_weights_after_loading = until_a_kernel(method.process_weights_after_loading)
        # Parameters may be views of one buffer, so their masks must be too.
        buffers = {}
        for name, parameter in model.named_parameters():
            storage = parameter.untyped_storage()
            unwritten = torch.zeros(storage.nbytes() // parameter.itemsize, dtype=torch.bool)
            buffer = buffers.setdefault(storage.data_ptr(), unwritten)
            mask = buffer.as_strided(parameter.shape, parameter.stride(), parameter.storage_offset())
            self.written[parameter.data_ptr()] = (name, mask)

    def feed(self, weights):
        for name, tensor in super().feed(weights):
            self.stored[name] = tensor
            yield name, tensor

    @torch.no_grad()
    def finish(self):
        """Takes the post-load steps that the tool leaves out: those of experts, the head and latent attention."""
        with config.set_current_vllm_config(self.config), set_default_torch_dtype(self.config.model_config.dtype):
            for layer in self.layers.values():
                layer.quant_method.process_weights_after_loading(layer)


tool.Audit = Audit


def serve_flags(folder, stated):
    """Those of tare's serve line. Where it gives none, they are those that anyone would try."""
    file = Path(folder, "tare_report.json")
    report = json.loads(file.read_text()) if file.exists() else {}
    if "vllm" in report.get("engines", []):
        return shlex.split(report["verdicts"]["vllm"]["serve_options"])
    cache = report.get("quantization", {}).get("kv_cache_quant_algo")
    flags = ["--kv-cache-dtype", "fp8"] if cache == "FP8" else []
    return flags + ["--trust-remote-code"] * ("auto_map" in stated)


def engine_options(flags):
    """What those flags change, as vLLM's own parser reads them."""
    given = vars(PARSER.parse_args(flags)) if flags else {}
    return {name: value for name, value in given.items() if value != DEFAULTS[name]}


def load(folder, gpu, ranks, rank):
    vllm_device.claim(gpu)
    stated = json.loads((Path(folder) / "config.json").read_text())
    options = engine_options(serve_flags(folder, stated)) | {"tensor_parallel_size": ranks, "use_tqdm_on_load": False}
    if options.pop("trust_remote_code", False):
        stand_in_for_own_config(stated)
    if stated["model_type"] == "phi4mm":
        leave_out_phi_towers()
    tool.EngineArgs = functools.partial(EngineArgs, **options)
    tool.distributed = SimpleNamespace(
        init_distributed_environment=lambda *_: None, initialize_model_parallel=lambda: vllm_device.join(ranks, rank)
    )
    report = {"error": None, "problems": [], "kv_cache": {}}
    vllm_device.humming_inputs.clear()
    with vllm_device.OnTheCpu():
        init_workspace_manager(torch.device("cpu"))
        tool.load(report, folder)
        Audit.latest.finish()
    report["kernels"] = vllm_faults.kernels(Audit.latest.layers)
    report["humming_inputs"] = sorted(vllm_device.humming_inputs)
    report["attention"] = vllm_faults.attention_kernels(Audit.latest.model)
    report["problems"] = vllm_faults.true_problems(report, Audit.latest, stated, ranks)
    return report
