"""Takes SGLang through the steps of `sglang serve` that end in a loaded model, and reports what went wrong."""

import argparse
import concurrent.futures
import contextlib
import functools
import importlib
import json
import re
from pathlib import Path
from typing import ClassVar

import msgspec
import sglang_device
import sglang_prepared
import sglang_weights
import torch
from sglang.srt import models, runtime_context
from sglang.srt.configs import model_execution
from sglang.srt.configs.device_config import DeviceConfig
from sglang.srt.configs.load_config import LoadConfig
from sglang.srt.configs.model_config import ModelConfig
from sglang.srt.distributed import bootstrap
from sglang.srt.eplb import expert_location
from sglang.srt.layers.linear import LinearBase
from sglang.srt.layers.moe import initialize_moe_config
from sglang.srt.layers.moe.fused_moe_triton import FusedMoE
from sglang.srt.layers.quantization import fp4_utils, fp8_utils, unquant
from sglang.srt.layers.quantization.marlin_utils import verify_marlin_supported
from sglang.srt.layers.vocab_parallel_embedding import VocabParallelEmbedding
from sglang.srt.mem_cache.kv_cache_dtype import configure_kv_cache_dtype
from sglang.srt.model_executor.model_runner_components import load_model_utils, moe_ep_setup
from sglang.srt.model_loader.loader import get_model_loader
from sglang.srt.model_loader.utils import set_default_torch_dtype
from sglang.srt.models.registry import ModelRegistry
from sglang.srt.server_args import ServerArgs
from sglang_audit import Audit
from sglang_kernels import STAND_INS
from sglang_weights import TOLERANCE
from transformers import AutoConfig, PretrainedConfig

HOST = DeviceConfig("cpu")
PARSER = argparse.ArgumentParser(prog="sglang serve")
ServerArgs.add_cli_args(PARSER)
TRUST = "--trust-remote-code"
EXPERT_COUNTS = ("num_experts_per_tok", "top_k_experts")

CACHE_TYPES = {"NVFP4": torch.float4_e2m1fn_x2, "INT8": torch.int8}

TOWERS = r"vision|visual|audio|projector|embed_tokens_extend"
# Adapters come apart from the model. GPTQ's order of groups is read only if it is not the plain one.
SPARE_TENSORS = r"\.lora_[AB]\.|\.g_idx$"
# Nothing reads these where they are cast: a shape, and the zero points of symmetric experts.
HARMLESS_CASTS = r"\.weight_shape$|\.qzeros$"
DENSE_MODELS = ("LlamaForCausalLM", "Qwen3ForCausalLM")
OPTIONAL_PARAMETERS = r"\.[kv]_scale$|g_idx|pre_quant_scale"


class Architectures(dict):
    """SGLang's registry, which imports a model when it is asked for. SGLang imports all, and hides those that fail."""

    def __init__(self):
        for file in Path(models.__path__[0]).glob("*.py"):
            entry = re.search(r"^EntryClass = (\[.*?\]|\w+)", file.read_text(), re.MULTILINE | re.DOTALL)
            self |= dict.fromkeys(re.findall(r"\w+", entry[1]) if entry else [], file.stem)

    def __getitem__(self, name):
        module = importlib.import_module(f"{models.__name__}.{super().__getitem__(name)}")
        if name == "Phi4MMForCausalLM":  # Its towers have a fixed size of a gigabyte, and are never quantized.
            module.Phi4MMImageEncoder = module.AudioEmbedding = torch.nn.Identity
        return getattr(module, name)

    def get(self, name):
        return self[name] if name in self else None  # noqa: SIM401 (this is `get`)


class BlockConfig(dict):
    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return self.get(name)


class OwnConfig(PretrainedConfig):
    """Stands in for the config class that Nemotron-NAS and Phi-4-multimodal ship, and the tiny models lack."""

    hidden_act, rms_norm_eps, tie_word_embeddings, pad_token_id = "silu", 1e-5, False, None
    rope_parameters: ClassVar = {"rope_type": "default", "rope_theta": 1e4}
    embd_layer: ClassVar = {"audio_embd_layer": {"embedding_cls": None}}

    def __post_init__(self, block_configs=(), **keys):
        self.block_configs = json.loads(json.dumps(block_configs), object_hook=BlockConfig)
        super().__post_init__(**keys)


class InThisThread(concurrent.futures.Executor):
    """Some models copy their weights in a pool of threads, where the audit would not see them."""

    def __init__(self, *_, **__):
        pass

    def submit(self, function, /, *arguments, **options):
        future = concurrent.futures.Future()
        future.set_result(function(*arguments, **options))
        return future


ModelRegistry.models, ModelRegistry._default_models_loaded = Architectures(), True
concurrent.futures.ThreadPoolExecutor = InThisThread
# SGLang asks for the fields of its arguments again and again, which would be half of each load's time.
msgspec.structs.fields = functools.cache(msgspec.structs.fields)
ServerArgs(model_path="dummy").resolve_once()


def import_model(folder):
    with contextlib.suppress(OSError, ValueError, KeyError):  # The load will meet the same fault, and report it.
        ModelRegistry.models.get(json.loads(Path(folder, "config.json").read_text())["architectures"][0])


def start(folder, flags, ranks, rank):
    """What the launcher and a scheduler do before they build the model. Returns the model's config."""
    if TRUST in flags:
        for model_type in ("nemotron-nas", "phi4mm"):
            AutoConfig.register(model_type, type("OwnConfig", (OwnConfig,), {"model_type": model_type}))
    words = ["--model-path", folder, "--tp-size", str(ranks), *(flag for flag in flags if flag != TRUST)]
    arguments = ServerArgs.from_cli_args(PARSER.parse_args(words))
    arguments.resolve_once()
    arguments.check_server_args()
    runtime_context.publish(arguments, role="scheduler", ranks=runtime_context.SpawnRanks(world_rank=rank, gpu_id=0))
    config = ModelConfig.from_server_args(arguments)
    sglang_device.join_ranks(ranks, rank)
    bootstrap._init_parallel_groups(backend="fake", dist_init_method="", server_args=arguments, gpu_id=0)
    if any(hasattr(config.hf_text_config, key) for key in EXPERT_COUNTS):
        initialize_moe_config()
    fp8_utils.initialize_fp8_gemm_config()
    fp4_utils.initialize_fp4_gemm_config()
    unquant.initialize_bf16_gemm_config()
    target = model_execution.ModelRole.TARGET
    runtime_context.install_model_execution_configs(model_execution.resolve_model_execution_configs({target: config}))
    placement = expert_location.compute_initial_expert_location_metadata(model_config=config, moe_ep_rank=0)
    expert_location.set_global_expert_location_metadata(placement)
    load_model_utils.maybe_downgrade_dtype_for_legacy_gpu(model_config=config)
    return config


def filled(loader, config, watch=False):
    """The model after its load_weights, before the steps that prepare it for the kernels."""
    model = loader.construct_model(model_config=config, device_config=HOST)
    # The tiny models' towers have transformers' names, and SGLang wants those of the published files.
    weights = (pair for pair in loader._get_all_weights(config, model) if not re.search(TOWERS, pair[0]))
    with Audit(model) if watch else contextlib.nullcontext() as audit:
        loader.load_weights_only(model, audit.feed(weights) if watch else weights, HOST.device)
    return model, audit


def may_lack(model, name, lacking):
    """Whether SGLang never reads what the checkpoint did not give of that parameter."""
    path = name.split(".")
    owners = [model.get_submodule(".".join(path[:end])) for end in range(len(path))]
    # It has queries alone. But NVFP4 takes the largest of three global scales, two of which are then any number.
    shares_cache = any(getattr(owner, "is_kv_shared_layer", False) for owner in owners)
    if shares_cache and ("k_norm" in path or ("qkv_proj" in path and not lacking.all())):
        return not path[-1].endswith(("weight_scale_2", "weight_global_scale"))
    # Both are padded. The comparison of values shows whether the rest is there.
    if isinstance(owners[-1], FusedMoE | VocabParallelEmbedding) and lacking.dim() > 1 and not lacking.all():
        return True
    if path[-1].endswith("_weight_bias") and type(owners[-1].quant_method).__name__ == "Mxfp4MoEMethod":
        return not owners[-1].with_bias  # It makes zeros for experts that have none.
    if path[-1].endswith("input_scale"):
        method = owners[-1].quant_method
        if isinstance(owners[-1], FusedMoE) and type(method).__name__ == "ModelOptNvFp4FusedMoEMethod":
            return method.quant_config.is_w4a16 and method._moe_runner_backend.is_marlin()  # The others round inputs.
        return getattr(getattr(method, "quant_config", None), "is_w4a16", False)
    return re.search(OPTIONAL_PARAMETERS, name)


def silent_faults(model, audit):
    unused = audit.unused()
    faults = {name: "unused" for name in unused if not re.search(SPARE_TENSORS, name)}
    for path, module in model.named_modules():  # Mixtral in ModelOpt's layout gives each rank whole experts.
        others = [f"{path}.{index}." for index, child in module._modules.items() if child is None and index.isdigit()]
        faults = {name: fault for name, fault in faults.items() if not name.startswith(tuple(others))}
    for name in unused:  # Latent attention's two first projections get the first one's scales.
        first = name.replace("kv_a_proj_with_mqa", "q_a_proj")
        if first in audit.tensors and first not in unused and audit.tensors[first].equal(audit.tensors[name]):
            faults.pop(name, None)
    for name, (stored, held) in audit.casts.items():
        if not re.search(HARMLESS_CASTS, name):
            faults[name] = f"cast from {stored} to {held}"
    for name, lacking in audit.never_written().items():
        if re.search(TOWERS, name):
            faults |= {name: "built as quantized"} if re.search("qweight|_packed|weight_scale", name) else {}
        elif not may_lack(model, name, lacking):
            faults[name] = f"{int(lacking.sum())} of {lacking.numel()} elements never written"
    if fp4_utils.get_fp4_gemm_runner_backend().is_marlin():
        faults |= {name: "Marlin never applies it" for name in audit.tensors if name.endswith(".pre_quant_scale")}
    return faults


def value_faults(model, reference, audit):
    # A layer that takes another's keys and values leaves its own projections as they were allocated.
    unread = {
        name.rpartition(".")[0] for name in audit.never_written() if re.search(r"(qkv_proj|k_norm)\.q?weight", name)
    }
    skipped = unread | {name for name, _ in model.named_modules() if re.search(TOWERS, name)}
    distances = sglang_weights.distances(model, reference, skipped)
    return {name: f"its values are off by a factor of {far:.3g}" for name, far in distances if far > TOLERANCE}


def expert_codes(experts):
    return sglang_prepared.first(sglang_weights.own_tensors(experts), "w2_weight", "w2_weight_packed", "w2_qweight")


def check_marlin_types(model):
    """SGLang has this check, but leaves compressed-tensors to the kernel, which fails at the first token."""
    for module in model.modules():
        scheme = getattr(module, "scheme", None)
        if type(scheme).__name__ == "CompressedTensorsWNA16":
            verify_marlin_supported(scheme.quant_type, scheme.group_size, not scheme.symmetric)
        elif type(scheme).__name__ == "CompressedTensorsWNA16MoE":
            verify_marlin_supported(STAND_INS["scalar_types"].uint4b8, scheme.group_size or -1)
        if isinstance(module, FusedMoE) and type(module.quant_method).__name__ != "Mxfp4MoEMethod":  # That one pads.
            is_repacked = getattr(expert_codes(module), "dtype", None) == torch.int32
            if is_repacked and module.hidden_size % 128:
                raise RuntimeError("Marlin's tiles for experts have 128 outputs or more (moe_wna16_marlin.cuh)")


def check_expert_kernels(model):
    """Nothing checks these before the first token."""
    for module in model.modules():
        if not isinstance(module, FusedMoE):
            continue
        codes = expert_codes(module)
        if codes is not None and codes.dtype == torch.float8_e4m3fn and torch.cuda.get_device_capability() < (8, 9):
            raise RuntimeError("Triton, which runs FP8 experts, has no such type on this GPU")


def cache_faults(model, config):
    _, held = configure_kv_cache_dtype(
        server_args_kv_cache_dtype=runtime_context.get_model().kv_cache_dtype,
        quant_config=getattr(model, "quant_config", None),
        model_dtype=config.dtype,
        is_draft_worker=False,
        is_dflash=False,
        speculative_draft_attention_backend=None,
    )
    scheme = getattr(config.hf_config, "quantization_config", {}).get("kv_cache_scheme")
    if not scheme:  # Sparse attention has an FP8 cache of its own accord.
        return {}
    declared = CACHE_TYPES.get(str(scheme), torch.float8_e4m3fn)
    return {} if held == declared else {"the KV cache": f"built as {held}, not as {declared}"}


@contextlib.contextmanager
def as_oracle():
    """What fails in here is not SGLang's answer."""
    try:
        yield
    except Exception as error:
        raise sglang_device.OracleGap(f"cannot compare values: {error!r}") from error


def prepared_distance(model, reference, elements):
    """How far the linears that the kernels get are from the reference: the largest relative norm of a difference."""
    errors = [0.0]
    for name, element in elements.items():
        expected = reference.get_submodule(name).weight.data.float()
        values = sglang_prepared.prepared_values(model.get_submodule(name), element, expected.shape)
        errors.append(float(((values - expected).norm() / expected.norm()).nan_to_num(float("inf"))))
    return max(errors)


def load(folder, flags, floats, ranks, rank):
    """One rank's report. floats() gives a folder with the values that the checkpoint stands for.

    The last rank compares values, since it is the one that must skip the others' parts. For DENSE_MODELS it does so
    again after the steps that follow load_weights, and gives that distance as "prepared".
    """
    config = start(folder, flags, ranks, rank)
    loader, report, reference = get_model_loader(LoadConfig(tp_rank=rank), config), {"error": None}, None
    scope = model_execution.model_role_scope(model_execution.ModelRole.TARGET)
    with scope, set_default_torch_dtype(config.dtype), torch.no_grad():
        model, audit = filled(loader, config, watch=True)
        faults = silent_faults(model, audit) | cache_faults(model, config)
        if not faults and config.quantization and rank == ranks - 1:
            with as_oracle():
                twin = ModelConfig(floats(), dtype=config.dtype, trust_remote_code=False)
                if type(model).__name__ == "QuantMixtralForCausalLM":
                    twin.hf_config.architectures = [type(model).__name__]
                reference, _ = filled(loader, twin)
                faults = value_faults(model, reference, audit)
        check_expert_kernels(model)
        linears = {name: module for name, module in model.named_modules() if isinstance(module, LinearBase)}
        elements = {name: sglang_prepared.element_of(linear) for name, linear in linears.items()}
        loader.postprocess_weights(model, HOST.device)
        check_marlin_types(model)
        if reference and type(model).__name__ in DENSE_MODELS:
            with as_oracle():
                report["prepared"] = prepared_distance(model, reference, elements)
    moe_ep_setup.check_quantized_moe_compatibility(model_config=config, tp_size=ranks, moe_ep_size=1, moe_dp_size=1)
    return report | {"problems": [f"{name}: {fault}" for name, fault in faults.items()]}
