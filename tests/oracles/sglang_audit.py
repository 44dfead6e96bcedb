"""Follows a checkpoint's tensors through a model's load_weights, to find the faults that raise no error."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

FLOATS = {torch.bfloat16, torch.float16, torch.float32}
ATEN = torch.ops.aten


def storage_of(tensor):
    return tensor.untyped_storage()._cdata


def tensors_in(values):
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


class Audit(TorchDispatchMode):
    """Each storage carries the names of the checkpoint's tensors that its values came from."""

    def __init__(self, model):
        super().__init__()
        self.model, self.tensors, self.origins, self.casts = model, {}, {}, {}
        self.alive = []  # A freed storage would pass its address, and so its origins, to another.
        self.unwritten = {storage_of(p): (p, torch.ones(p.shape, dtype=torch.bool)) for p in model.parameters()}
        self.number_from = frozenset()  # The origins of the last tensor that was turned into a Python number.

    def feed(self, weights):
        for name, stored in weights:
            self.tensors[name] = tensor = stored.clone()  # Tensors of one file may share a storage.
            self.origins[storage_of(tensor)] = frozenset([name])
            yield name, tensor

    def __torch_dispatch__(self, operation, _, arguments=(), options=None):
        result = operation(*arguments, **options or {})
        if operation.is_view:
            return result
        origins = frozenset().union(*(self.origins.get(storage_of(t), ()) for t in tensors_in(arguments)))
        kind = operation.overloadpacket
        if kind is ATEN._local_scalar_dense:
            self.number_from = origins
        elif kind is ATEN.fill_:
            origins, self.number_from = origins | self.number_from, frozenset()
        elif kind is ATEN.copy_:
            self.note_cast(*arguments[:2])
        for tensor in tensors_in([result]) if origins else ():
            self.origins[storage_of(tensor)] = origins
            self.alive.append(tensor)
            if entry := self.unwritten.get(storage_of(tensor)):
                self.note_write(*entry, tensor)
        return result

    def note_cast(self, target, source):
        if target.dtype != source.dtype and not {target.dtype, source.dtype} <= FLOATS:
            self.casts |= dict.fromkeys(self.origins.get(storage_of(source), ()), (source.dtype, target.dtype))

    @staticmethod
    def note_write(parameter, unwritten, part):
        if part.element_size() == parameter.element_size():
            unwritten.as_strided(part.shape, part.stride(), part.storage_offset()).fill_(False)
        else:
            unwritten.fill_(False)

    def unused(self):
        """The tensors that reached no parameter, buffer or other tensor of a module."""
        held = [[*vars(m).values(), *m._parameters.values(), *m._buffers.values()] for m in self.model.modules()]
        used = set().union(*(self.origins.get(storage_of(tensor), ()) for tensor in tensors_in(held)))
        return [name for name in self.tensors if name not in used]

    def never_written(self):
        """For each parameter that is not whole, the mask of what it lacks."""
        entries = ((name, self.unwritten.get(storage_of(p))) for name, p in self.model.named_parameters())
        return {name: entry[1] for name, entry in entries if entry and entry[1].any()}
