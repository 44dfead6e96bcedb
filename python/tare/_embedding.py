"""Makes samples of a decoder's inputs from chats with pictures. Only these functions need PyTorch."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from tare._errors import InputError


class _DecoderReachedError(Exception):
    """Ends a forward pass where the decoder would start."""


def _tower_of(name: str | os.PathLike[str]) -> Any:
    """Loads the model without its decoder's layers, which are nearly all of it."""
    from transformers import AutoConfig, AutoModelForImageTextToText
    from transformers.utils import logging

    config = AutoConfig.from_pretrained(name)
    text = config.get_text_config()
    text.num_hidden_layers = 0
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # It would list every tensor of those layers.
    try:
        model, loading = AutoModelForImageTextToText.from_pretrained(name, config=config, output_loading_info=True)
    finally:
        logging.set_verbosity(verbosity)
    if missing := sorted(loading["missing_keys"]):
        raise InputError(f"transformers finds no {missing[0]} in it", "give a model that you have loaded", str(name))
    return model


def _decoder_inputs(model: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
    import torch

    given: dict[str, Any] = {}

    def keep(_module: Any, _args: Any, keywords: dict[str, Any]) -> None:
        given.update(keywords)
        raise _DecoderReachedError

    hook = model.get_decoder().register_forward_pre_hook(keep, with_kwargs=True)
    try:
        with torch.no_grad(), suppress(_DecoderReachedError):
            model(**inputs, use_cache=False)
    finally:
        hook.remove()
    return given


def _sample_of(model: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
    if len(inputs["input_ids"]) != 1:
        raise InputError("it holds a batch of several samples", "call the processor on each by itself", place="chats")
    given = _decoder_inputs(model, inputs)
    embeddings = given["inputs_embeds"][0]
    sample = {"inputs_embeds": embeddings, "input_ids": inputs["input_ids"][0]}
    if (positions := given.get("position_ids")) is not None:
        # Qwen's models may put the plain positions before the three axes.
        sample["position_ids"] = positions[-3:, 0] if positions.ndim == 3 else positions[0]
    if layers := given.get("deepstack_visual_embeds"):
        sample["deepstack_embeds"] = embeddings.new_zeros(len(layers), *embeddings.shape)
        for dense, features in zip(sample["deepstack_embeds"], layers, strict=True):
            dense[given["visual_pos_masks"][0]] = features.to(dense)
    return {key: value.cpu() for key, value in sample.items()}


def embed(
    model: Any, processor: Any, chats: Iterable[Sequence[Mapping[str, Any]] | Mapping[str, Any]]
) -> Iterator[dict[str, Any]]:
    """Gives a sample for `calib` from each chat, whose pictures go through the model's own processor and tower.

    `model` is a transformers model, or the name or folder of one, of which only the tower and the embedding are then
    loaded. A chat is a list of messages, a dict with `messages`, or what the processor has already made of one.
    """
    from transformers import BatchFeature

    if isinstance(model, str | os.PathLike):
        model = _tower_of(model)
    for chat in chats:
        record = chat if isinstance(chat, Mapping) else {"messages": chat}
        if "input_ids" not in record:
            record = processor.apply_chat_template(
                record["messages"], tools=record.get("tools"), tokenize=True, return_dict=True, return_tensors="pt"
            )
        yield _sample_of(model, BatchFeature(dict(record)).to(model.device, model.dtype))


def serialized(sample: Mapping[str, Any], place: str) -> bytes:
    """The safetensors file of a sample with `inputs_embeds`, without any batch axis or padding."""
    import torch
    from safetensors.torch import save

    names = ("inputs_embeds", "input_ids", "position_ids", "deepstack_embeds", "attention_mask")
    tensors = {name: torch.as_tensor(sample[name]).detach().cpu() for name in names if sample.get(name) is not None}
    length = tensors["inputs_embeds"].shape[-2:][0] if tensors["inputs_embeds"].ndim else 0
    attended = tensors.pop("attention_mask", torch.ones(length)).flatten() != 0
    kept = {}
    for name, tensor in tensors.items():
        axis = -2 if name.endswith("embeds") else -1
        if tensor.ndim < -axis or not 0 < tensor.shape[axis] == len(attended) == length:
            cause = f"its {name} of shape {list(tensor.shape)} does not match its other tensors"
            raise InputError(cause, "give one sample, with an entry for each token in each", place=place)
        rows = tensor.reshape(-1, *tensor.shape[axis:])[:, attended]
        rows = rows if name == "deepstack_embeds" else rows.squeeze(0)
        kept[name] = (rows.float() if rows.dtype == torch.float64 else rows).contiguous()
    return bytes(save(kept))
