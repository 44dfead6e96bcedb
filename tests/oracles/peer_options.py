"""llm-compressor's presets and usual options, each as a recipe that the real library runs."""

from compressed_tensors.quantization import quant_scheme
from llmcompressor.modifiers.gptq import GPTQModifier
from llmcompressor.modifiers.quantization import QuantizationModifier
from llmcompressor.modifiers.transform import QuIPModifier, SpinQuantModifier

PRESETS = [name for name in quant_scheme.PRESET_SCHEMES if name != "UNQUANTIZED"]
IGNORE = ["lm_head", r"re:.*mlp\.gate$"]

INT4 = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 64}
INT8_ROWS = {"num_bits": 8, "type": "int", "strategy": "channel"}
INT8_STATIC = {"num_bits": 8, "type": "int", "strategy": "tensor"}
INT8_TOKENS = {"num_bits": 8, "type": "int", "strategy": "token", "dynamic": True}
FP8 = {"num_bits": 8, "type": "float", "strategy": "tensor"}
FP8_HEADS = FP8 | {"strategy": "attn_head"}
ASYMMETRIC = {"symmetric": False}


def preset(name, modifier=QuantizationModifier, **settings):
    return modifier(targets="Linear", scheme=name, ignore=IGNORE, **settings)


def group(weights, inputs=None, targets=("Linear",), **others):
    return {"targets": list(targets), "weights": weights, "input_activations": inputs, **others}


def named(name, *targets):
    return quant_scheme.preset_name_to_scheme(name, list(targets))


def groups(*each, ignore=IGNORE, modifier=QuantizationModifier, **settings):
    return modifier(config_groups={f"group_{i}": one for i, one in enumerate(each)}, ignore=ignore, **settings)


def attention(arguments):
    return groups(named("FP8_DYNAMIC", "Linear"), group(None, arguments, ["LlamaAttention"]))


def spinquant(*rotations):
    return SpinQuantModifier(rotations=list(rotations), transform_block_size=64)


# A modifier can be used only once, so each recipe is a function.
RECIPES = {name: lambda name=name: preset(name) for name in PRESETS} | {
    "actorder-weight": lambda: groups(group(INT4 | {"actorder": "weight"}), modifier=GPTQModifier),
    "int4-channel": lambda: groups(group(INT8_ROWS | {"num_bits": 4})),
    "int4-channel-asymmetric": lambda: groups(group(INT8_ROWS | ASYMMETRIC | {"num_bits": 4})),
    "int3-asymmetric": lambda: groups(group(INT4 | ASYMMETRIC | {"num_bits": 3})),
    "int8-asymmetric": lambda: groups(group(INT4 | ASYMMETRIC | {"num_bits": 8})),
    "int8-tensor": lambda: groups(group(INT8_STATIC, INT8_STATIC)),
    "mse-observer": lambda: groups(group(INT4 | {"observer": "mse"})),
    "static-inputs": lambda: groups(group(INT8_ROWS, INT8_STATIC)),
    "asymmetric-inputs": lambda: groups(group(INT8_ROWS, INT8_TOKENS | ASYMMETRIC)),
    "static-asymmetric-inputs": lambda: groups(group(INT8_ROWS, INT8_STATIC | ASYMMETRIC)),
    "outputs": lambda: groups(group(INT8_ROWS, INT8_TOKENS, output_activations=INT8_TOKENS)),
    "fp8-weights": lambda: groups(group(FP8 | {"strategy": "channel"})),
    "fp8-channel-static": lambda: groups(group(FP8 | {"strategy": "channel"}, FP8)),
    "fp8-tensor-dynamic": lambda: groups(group(FP8, FP8 | {"dynamic": True})),
    "kv": lambda: preset("FP8_DYNAMIC", kv_cache_scheme=FP8),
    "kv-alone": lambda: QuantizationModifier(kv_cache_scheme=FP8),
    "kv-heads": lambda: preset("FP8_DYNAMIC", kv_cache_scheme=FP8_HEADS),
    "attention": lambda: attention(FP8),
    "attention-heads": lambda: attention(FP8_HEADS),
    "mixed": lambda: groups(
        named("FP8_DYNAMIC", "re:.*down_proj$"), named("NVFP4", "re:.*self_attn.*_proj$", "re:.*(gate|up)_proj$")
    ),
    "mixed-over-linear": lambda: groups(named("W4A16", "Linear"), named("W8A16", r"re:.*layers\.0\.mlp\..*_proj$")),
    "head": lambda: groups(named("W4A16", "Linear"), ignore=[]),
    "embedding": lambda: groups(named("W8A16", "Linear"), group(INT4, targets=["Embedding"])),
    "embedding-alone": lambda: groups(group(INT8_ROWS, targets=["Embedding"])),
    "quip-nvfp4": lambda: [QuIPModifier(transform_block_size=16, transform_type="hadamard"), preset("NVFP4")],
    "spinquant": lambda: [spinquant("R1", "R2"), preset("W4A16")],
    "spinquant-r4": lambda: [spinquant("R1", "R2", "R4"), preset("W4A16")],
    "spinquant-r3": lambda: [spinquant("R3"), preset("W4A16")],
    "quip": lambda: [QuIPModifier(rotations=["v", "u"], transform_block_size=64), preset("W4A16")],
    "quip-v": lambda: [
        QuIPModifier(rotations=["v"], transform_block_size=64, transform_type="hadamard"),
        preset("W4A16"),
    ],
}
