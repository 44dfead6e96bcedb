"""Makes samples of a decoder's inputs from chats with pictures. Only these functions need PyTorch."""

import os
import re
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


def _parts_of(content: Any) -> list[dict[str, Any]]:
    """LLaVA's data marks each picture's place in a text."""
    if not isinstance(content, str):
        return [{key: value for key, value in part.items() if value is not None} for part in content or ()]
    pieces = filter(None, re.split("(<image>)", content))
    return [{"type": "image"} if piece == "<image>" else {"type": "text", "text": piece} for piece in pieces]


def _messages_of(record: Mapping[str, Any], place: str) -> list[dict[str, Any]]:
    """Data sets keep their pictures in a column beside the messages, which have an empty part for each."""
    messages = record.get("messages")
    if not (isinstance(messages, Sequence) and messages and all(isinstance(one, Mapping) for one in messages)):
        raise InputError("it is not a chat", "give a list of messages, or a dict with `messages`", place=place)
    chat = [dict(message, content=_parts_of(message.get("content"))) for message in messages]
    parts = [part for message in chat for part in message["content"] if part.get("type") == "image"]
    empty = [part for part in parts if not part.keys() & {"image", "url", "path", "base64"}]
    given = record.get("images", record.get("image"))
    pictures = list(given) if isinstance(given, list | tuple) else [] if given is None else [given]
    if len(pictures) != len(empty):
        cause = f"it has {len(pictures)} pictures beside its messages, which have places for {len(empty)}"
        raise InputError(cause, 'mark each place with {"type": "image"} or <image>', place=place)
    for part, picture in zip(empty, pictures, strict=True):
        part["image"] = picture
    return chat


def _processed(processor: Any, chat: Any, place: str) -> dict[str, Any]:
    import torch

    record = chat if isinstance(chat, Mapping) else {"messages": chat}
    if "input_ids" not in record:
        if not hasattr(processor, "tokenizer"):
            cause = f"a {type(processor).__name__} cannot read pictures"
            raise InputError(cause, "give the model's AutoProcessor", place="processor")
        messages = _messages_of(record, place)
        try:
            record = processor.apply_chat_template(
                messages, tools=record.get("tools"), tokenize=True, return_dict=True, return_tensors="pt"
            )
        except (OSError, ValueError) as error:
            raise InputError(f"the processor refuses it: {error}", "check its pictures", place=place) from error
    inputs = {key: torch.as_tensor(value) for key, value in record.items() if value is not None}
    if inputs["input_ids"].shape[:-1] != (1,):
        raise InputError("its input_ids are not a batch of one", "call the processor on each chat alone", place=place)
    return inputs


def _sample_of(model: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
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
    loaded. A chat is a list of messages, a dict with `messages` and any `images`, or the processor's output for one.
    """
    from transformers import BatchFeature

    if isinstance(chats, Mapping | str):
        raise InputError("it is one chat or text", "give a list of chats", place="chats")
    if isinstance(model, str | os.PathLike):
        model = _tower_of(model)
    for index, chat in enumerate(chats):
        inputs = BatchFeature(_processed(processor, chat, f"chats[{index}]"))
        yield _sample_of(model, inputs.to(model.device, model.dtype))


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
