"""Tiny seeded draft heads, and their forward passes over whole sequences, from transformers' modules."""

import json

import expert_models
import tiny_models
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, LlamaConfig
from transformers.models.llama import modeling_llama as llama

# So few tokens that a random head is often right.
VOCABULARY = 5


def causal_mask(length):
    return torch.full((length, length), -torch.inf).triu(1)[None, None]


def rms(values, gain, epsilon):
    return gain * values / (values.square().mean(-1, keepdim=True) + epsilon).sqrt()


def save_main(config, folder):
    folder.mkdir()
    tiny_models.save(tiny_models.Tiny(config | {"bos_token_id": None, "eos_token_id": None}, dtype="float32"), folder)
    return folder


class Mtp:
    """The last of a DeepSeek model's layers is made its MTP layer."""

    def __init__(self, scratch, vocabulary=VOCABULARY):
        config = expert_models.CONFIGS["deepseek"] | {"vocab_size": vocabulary, "num_hidden_layers": 4}
        whole = save_main(config, scratch / "whole")
        self.main = AutoModelForCausalLM.from_pretrained(whole, attn_implementation="eager")
        self.layer = self.main.model.layers[3]
        del self.main.model.layers[3]
        self.epsilon = config["rms_norm_eps"]
        self.own = {name: torch.rand(64) + 0.5 for name in ("enorm", "hnorm", "shared_head.norm")}
        self.own["eh_proj"] = torch.randn(64, 128) / 11
        self.own["embed_tokens"] = self.main.model.embed_tokens.weight.data
        self.own["shared_head.head"] = self.main.lm_head.weight.data
        added = {f"model.layers.3.{name}.weight": value for name, value in self.own.items()}
        self.folder = expert_models.rewrite(
            whole, scratch / "main", lambda tensors: tensors | added, num_hidden_layers=3, num_nextn_predict_layers=1
        )
        self.name, self.options = "mtp", ("--speculate", "mtp")
        self.tokens = torch.arange(vocabulary)

    def read(self, ids):
        return self.main.model(ids, use_cache=False).last_hidden_state

    def step(self, ids, states):
        embedded = self.own["embed_tokens"][ids]
        embedded[:, 0] = 0
        both = [rms(embedded, self.own["enorm"], self.epsilon), rms(states, self.own["hnorm"], self.epsilon)]
        stream, positions = torch.cat(both, -1) @ self.own["eh_proj"].T, torch.arange(ids.shape[1])[None]
        angles = self.main.model.rotary_emb(stream, positions)
        stream = self.layer(stream, attention_mask=causal_mask(ids.shape[1]), position_embeddings=angles)
        states = rms(stream, self.own["shared_head.norm"], self.epsilon)
        return states, states @ self.own["shared_head.head"].T


class Eagle:
    """As EAGLE's authors save a head; or as the speculators library does, with two layers and an embedding."""

    def __init__(self, scratch, speculators, vocabulary=VOCABULARY):
        self.folder = save_main(tiny_models.llama(vocab_size=vocabulary, num_hidden_layers=8), scratch / "main")
        self.main = AutoModelForCausalLM.from_pretrained(self.folder, attn_implementation="eager")
        self.speculators, self.taps = speculators, [1, 3, 6] if speculators else [2, 4, 5]
        shape = {"vocab_size": vocabulary, "num_hidden_layers": 1 + speculators, "num_key_value_heads": 2}
        shape = tiny_models.llama(**shape, rope_theta=300.0, rms_norm_eps=1e-3, bos_token_id=None, eos_token_id=None)
        config = LlamaConfig(**shape, attn_implementation="eager")
        self.rotary, self.tokens = llama.LlamaRotaryEmbedding(config), torch.arange(vocabulary)
        self.tokens = self.tokens[self.tokens != 1]

        self.head = head = torch.nn.Module()
        head.layers = torch.nn.ModuleList(llama.LlamaDecoderLayer(config, i) for i in range(config.num_hidden_layers))
        first = head.layers[0]
        for name in ("q_proj", "k_proj", "v_proj"):
            setattr(first.self_attn, name, torch.nn.Linear(128, getattr(first.self_attn, name).out_features, False))
        first.hidden_norm, head.norm = llama.LlamaRMSNorm(64, 1e-3), llama.LlamaRMSNorm(64, 1e-3)
        head.fc, head.lm_head = torch.nn.Linear(192, 64, False), torch.nn.Linear(64, len(self.tokens), False)
        if speculators:
            head.embed_tokens = torch.nn.Embedding(vocabulary, 64)
        tiny_models.randomize(head)

        tensors = head.state_dict() | {"d2t": self.tokens - torch.arange(len(self.tokens))}
        tensors["t2d"] = torch.arange(vocabulary) != 1
        if speculators:
            shape = {"speculators_model_type": "eagle3", "transformer_layer_config": shape}
            shape["eagle_aux_hidden_state_layer_ids"] = self.taps
        else:
            tensors = {name.replace("layers.0", "midlayer"): value for name, value in tensors.items()}
        self.name = scratch / "head"
        self.name.mkdir()
        (self.name / "config.json").write_text(json.dumps(shape | {"draft_vocab_size": len(self.tokens)}))
        save_file(tensors, self.name / "model.safetensors")
        self.options = ("--speculate", "eagle", "--draft", self.name)

    def change(self, name, value):
        tensors = {key: tensor.clone() for key, tensor in load_file(self.name / "model.safetensors").items()}
        save_file(
            {key: v for key, v in (tensors | {name: value}).items() if v is not None}, self.name / "model.safetensors"
        )

    def read(self, ids):
        inputs = self.main(ids, use_cache=False, output_hidden_states=True).hidden_states
        return self.head.fc(torch.cat([inputs[tap] for tap in self.taps], -1))

    def step(self, ids, states):
        first, *others = self.head.layers
        embedded = (self.head if self.speculators else self.main.model).embed_tokens(ids)
        where = {"attention_mask": causal_mask(ids.shape[1])}
        where["position_embeddings"] = self.rotary(states, torch.arange(ids.shape[1])[None])
        normed = first.hidden_norm(states)
        mixed, _ = first.self_attn(torch.cat([first.input_layernorm(embedded), normed], -1), **where)
        states = (normed if self.speculators else states) + mixed
        states = states + first.mlp(first.post_attention_layernorm(states))
        for layer in others:
            states = layer(states, **where)
        return states, self.head.lm_head(self.head.norm(states))


@torch.no_grad()
def make(kind, scratch, vocabulary=VOCABULARY):
    return Mtp(scratch, vocabulary) if kind == "mtp" else Eagle(scratch, kind == "speculators", vocabulary)
