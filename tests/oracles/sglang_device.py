"""Makes SGLang believe that it has a GPU: its tensors stay in the host's memory, and no kernel package is installed."""

import contextlib
import importlib.abc
import importlib.machinery
import sys
import types

import torch
import torch.distributed as distributed
from sglang_kernels import STAND_INS
from torch.overrides import TorchFunctionMode
from torch.testing._internal.distributed.fake_pg import FakeStore

MEMORY = 80 << 30
KERNEL_PACKAGES = {"cutlass", "deep_ep", "deep_gemm", "flash_mla", "flashinfer", "humming", "quack", "sgl_fa3"}
KERNEL_PACKAGES |= {"sgl_kernel", "tilelang", "triton_kernels", "tvm_ffi"}


class OracleGap(BaseException):
    """A gap in the oracle, and no answer of SGLang's, so no handler of SGLang's may catch it."""


class Absent(type):
    """Any name of a kernel package. It serves as a base class, a decorator or a constant, but computes nothing."""

    def __getattr__(cls, name):
        return member(cls.__name__, name)

    def __getitem__(cls, _):
        return cls

    def __call__(cls, *arguments, **options):
        if any(isinstance(value, torch.Tensor) for value in (*arguments, *options.values())):
            raise OracleGap(f"no stand-in for {cls.__name__}")
        return arguments[0] if len(arguments) == 1 and isinstance(arguments[0], types.FunctionType) else cls


def member(owner, name):
    if name.startswith("__"):
        raise AttributeError(name)
    return STAND_INS.get(name) or Absent(f"{owner}.{name}", (), {})


class AbsentModule(types.ModuleType):
    __version__ = "99.0.0"

    def __getattr__(self, name):
        return member(self.__name__, name)


class KernelPackages(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, *_):
        is_absent = name.partition(".")[0] in KERNEL_PACKAGES
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if is_absent else None

    def create_module(self, spec):
        return AbsentModule(spec.name)

    def exec_module(self, module):
        pass


def is_gpu(value):
    return isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda"


class OnHost(TorchFunctionMode):
    """Sends to the host whatever is meant for the GPU."""

    def __torch_function__(self, function, _, arguments=(), options=None):
        if function is torch.Tensor.cuda or function is torch.Tensor.pin_memory:
            return arguments[0]
        if function is torch.Tensor.to:
            arguments = ["cpu" if is_gpu(value) else value for value in arguments]
        if not options:
            return function(*arguments)
        if is_gpu(options.get("device")) or isinstance(options.get("device"), int):
            options["device"] = "cpu"
        options.pop("pin_memory", None)
        return function(*arguments, **options)


class Idle(contextlib.nullcontext):
    """A stream, an event or a communicator, which has nothing to wait for."""

    disabled = True

    def __init__(self, *_, **__):
        super().__init__()

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return lambda *_, **__: None


def claim(capability):
    """Call this before SGLang is imported, since its modules look at the GPU only once."""
    major, minor = divmod(capability, 10)
    properties = types.SimpleNamespace(
        name=f"NVIDIA SM{capability}", major=major, minor=minor, total_memory=MEMORY, multi_processor_count=100
    )
    properties.is_integrated = False
    answers = dict.fromkeys(["set_device", "synchronize", "empty_cache", "_lazy_init"]) | {
        "is_available": True,
        "device_count": 8,
        "current_device": 0,
        "get_device_capability": (major, minor),
        "get_device_name": properties.name,
        "get_device_properties": properties,
        "mem_get_info": (MEMORY, MEMORY),
        "max_memory_allocated": 0,
        "is_bf16_supported": major >= 8,
        "is_current_stream_capturing": False,
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    for name in ("Stream", "Event", "current_stream", "stream", "device"):
        setattr(torch.cuda, name, Idle)
    register = torch.library.Library.impl
    torch.library.Library.impl = lambda library, name, function, device="", **options: register(
        library, name, function, "CPU" if (library.ns, device) == ("sglang", "CUDA") else device, **options
    )
    sys.meta_path.insert(0, KernelPackages())
    OnHost().__enter__()

    from sglang.kernels.jit import utils as jit
    from sglang.srt.utils import device

    device.get_nvgpu_memory_capacity = lambda: MEMORY >> 20
    jit.load_jit = lambda name, *_, **__: AbsentModule(f"jit.{name}")


def join_ranks(ranks, rank):
    """Makes this process one of so many ranks, with no others and no socket. Loading exchanges no weights."""
    from sglang.srt.distributed import parallel_state

    distributed.init_process_group("fake", store=FakeStore(), world_size=ranks, rank=rank)
    new_group, coordinator = distributed.new_group, parallel_state.GroupCoordinator.__init__
    distributed.new_group = lambda members, **_: new_group(members, backend="fake")
    links = ("use_pynccl", "use_custom_allreduce", "use_message_queue_broadcaster")
    parallel_state.GroupCoordinator.__init__ = lambda self, **options: coordinator(
        self, **options | dict.fromkeys(links, False)
    )
