"""Gives vLLM a GPU and tensor-parallel peers that are not there. Import this before anything of vLLM's.

vLLM's own CUDA platform then chooses the kernels and the attention back ends, and checks their limits. Tensors stay on
the CPU, and whatever would run on the GPU raises NeedsGpu.
"""

import contextlib
import functools
import os
import re
import sys
import types

import torch
from torch.overrides import TorchFunctionMode

ENVIRONMENT = {
    # FlashInfer counts as installed whole, and no library compiles or downloads anything.
    "VLLM_HAS_FLASHINFER_CUBIN": "1",
    "FLASHINFER_DISABLE_JIT": "1",
    "FLASHINFER_NO_DOWNLOAD": "1",
    "HUMMING_DISABLE_PARALLEL_BUILD": "1",
    "TORCHDYNAMO_DISABLE": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_CONFIGURE_LOGGING": "0",
    "CUDA_VISIBLE_DEVICES": "",  # With this, vLLM uses Triton although that has no driver.
}
EXTENSIONS = "_C_stable_libtorch _moe_C_stable_libtorch _flashmla_C _flashmla_extension_C _flashkda_C _deepselect_C"
EXTENSIONS += " vllm_flash_attn._vllm_fa2_C vllm_flash_attn._vllm_fa3_C"

gpu = types.SimpleNamespace(major=9, minor=0, name="GPU", total_memory=80 << 30, multi_processor_count=128)
gpu.is_integrated = gpu.is_ppu = False
# Humming may round inputs otherwise than the checkpoint says. These are the types and group sizes that it has chosen.
humming_inputs = set()


class NeedsGpu(BaseException):
    """This is no Exception, which vLLM would take for a missing library."""


def needs_gpu(*_, **__):
    raise NeedsGpu


@contextlib.contextmanager
def up_to_a_kernel():
    """Leaves the block where it calls a kernel. Some that are not stubbed say themselves that they need a GPU."""
    try:
        yield
    except NeedsGpu:
        pass
    except (AssertionError, NotImplementedError, ValueError) as error:
        if not re.search("from the 'CPU' backend|must (be a cuda device|live on CUDA|be on gpu)", str(error)):
            raise


def cast_to_fp8(out, values, scale, *_):
    out.copy_(values.float().div(scale).clamp(-448, 448))


# The probes answer as those of vLLM's wheel do. The cast is how vLLM gives a fused group one scale.
WORKING_OPS = {
    "cutlass_scaled_mm_supports_fp8": lambda capability: capability >= 89,
    "cutlass_scaled_mm_supports_block_fp8": lambda capability: capability >= 90,
    "cutlass_scaled_mm_supports_fp4": lambda capability: capability >= 100,
    "cutlass_group_gemm_supported": lambda capability: capability in (90, 100),
    "mxfp4_experts_quant_supported": lambda capability: capability == 100,
    "static_scaled_fp8_quant": cast_to_fp8,
}


class CompiledOps:
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        op = functools.partial(WORKING_OPS.get(name, needs_gpu))
        op.default = op.out = op
        return op


class Idle:
    """A stream or an event."""

    def __init__(self, *_, **__):
        pass


class OnTheCpu(TorchFunctionMode):
    def __torch_function__(self, function, _types, arguments=(), keywords=None):
        keywords = keywords or {}
        if keywords.get("device") is not None and str(keywords["device"]) != "meta":
            keywords["device"] = "cpu"
        return arguments[0] if function is torch.Tensor.cuda else function(*arguments, **keywords)


class Group:
    """Loading sends nothing between ranks, so a group only has to know its members."""

    device_communicator = cpu_group = None
    device = torch.device("cpu")

    def __init__(self, group_ranks, *_, **__):
        self.rank = self.local_rank = torch.distributed.get_rank()
        self.ranks = next(ranks for ranks in group_ranks if self.rank in ranks)
        self.world_size, self.rank_in_group = len(self.ranks), self.ranks.index(self.rank)
        self.is_first_rank, self.is_last_rank = self.rank == self.ranks[0], self.rank == self.ranks[-1]
        self.device_group = types.SimpleNamespace(size=lambda: self.world_size, rank=lambda: self.rank_in_group)

    def destroy(self):
        pass


def stub_torch():
    torch.cuda.get_device_properties = lambda *_: gpu
    torch.cuda.get_device_capability = lambda *_: (gpu.major, gpu.minor)
    torch.cuda.current_device = torch.accelerator.current_device_index = lambda: 0
    torch.cuda._exchange_device = torch.cuda._maybe_exchange_device = lambda _: 0
    torch.cuda.Stream = torch.cuda.Event = torch.Stream = torch.Event = Idle
    torch.ops._C = torch.ops._moe_C = CompiledOps()
    torch.library.register_fake = lambda *_, **__: lambda function: function


def stub_platform():
    from vllm import platforms
    from vllm.platforms.cuda import NonNvmlCudaPlatform

    class Platform(NonNvmlCudaPlatform):
        device_type = "cpu"
        get_device_capability = staticmethod(
            lambda *_, **__: platforms.interface.DeviceCapability(gpu.major, gpu.minor)
        )
        device_count = staticmethod(lambda: 8)
        is_pin_memory_available = staticmethod(lambda: False)

    platforms._current_platform = Platform()


def resized(tensor, columns):
    return torch.zeros(*tensor.shape[:-1], columns, dtype=torch.int32)


def stub_kernel_libraries():
    import triton
    from flashinfer.jit.core import JitSpec
    from humming import device, ops, transform
    from vllm.utils import deep_gemm

    deep_gemm._deep_gemm_nvcc_path, deep_gemm._nvcc_version = lambda: "nvcc", lambda _: (13, 0)
    triton.runtime.jit.JITFunction.run = triton.runtime.autotuner.Autotuner.run = JitSpec.build_and_load = needs_gpu
    device.DeviceInfo.__new__ = lambda cls, *_: object.__new__(cls)
    device.DeviceInfo._get_value = lambda _: gpu
    # Humming checks the shapes of what it has unpacked and packed again, before its own repacking.
    ops.convert_weight = lambda *_, **__: torch.tensor(False)
    ops.pack_weight = lambda codes, bits, **_: resized(codes, codes.shape[-1] * bits // 32)
    ops.unpack_weight = lambda words, bits, **_: resized(words, words.shape[-1] * 32 // bits)

    def repack(config, tensors, **_):
        transform.check_and_pad_tensors(config, tensors)
        humming_inputs.add(str(config.a_dtype) + f"/{config.input_scale_group_size}")
        needs_gpu()

    transform.transform_humming_tensors = repack


def claim(capability):
    """Takes on a compute capability, such as 90. vLLM caches its choices, so a process can claim only one."""
    from vllm.model_executor.kernels.linear.fp8 import cutlass

    gpu.major, gpu.minor = divmod(capability, 10)
    gpu.sm_version, gpu.sm_major = capability, gpu.major
    # This is the one such choice that vLLM makes while it is imported.
    cutlass.CUTLASS_BLOCK_FP8_SUPPORTED = WORKING_OPS["cutlass_scaled_mm_supports_block_fp8"](capability)


def lacks_nvlink(*_, **__):
    raise RuntimeError("the ranks share no memory")


def join(ranks, rank):
    from torch.testing._internal.distributed.fake_pg import FakeStore
    from vllm.distributed import parallel_state
    from vllm.distributed.device_communicators import nvlink_fabric
    from vllm.v1.attention.ops import shardq

    # These would ask the peers whether they share NVLink.
    shardq.direct_cp_enabled = lambda *_: False
    nvlink_fabric.in_the_same_node_as = lacks_nvlink
    if torch.distributed.is_initialized():
        parallel_state.destroy_model_parallel()
        torch.distributed.destroy_process_group()
    torch.distributed.init_process_group("fake", rank=rank, world_size=ranks, store=FakeStore())
    parallel_state.GroupCoordinator, parallel_state._WORLD = Group, Group([list(range(ranks))])
    parallel_state.initialize_model_parallel(ranks, backend="fake")


os.environ.update(ENVIRONMENT)
sys.modules.update({f"vllm.{name}": types.ModuleType(name) for name in EXTENSIONS.split()})
stub_torch()
stub_platform()
stub_kernel_libraries()
