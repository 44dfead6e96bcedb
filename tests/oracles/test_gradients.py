"""The backward pass of distillation gives autograd's gradient for every gain and every block scale."""

import dataclasses
import json
import re

import further_models
import pytest
import tiny_models
import torch
from checkpoints import read_tensors, relative_error
from expert_models import rewrite
from test_logits import TOLERANCE
from test_smoothing import MODELS

# These have every block with a backward pass, and every feature of one.
DENSE = """llama-biases mistral qwen3-biases-tied opt opt-norm-after gpt2-inner gemma2 gemma3 starcoder2 mpt
exaone4 phi3 gemma4_unified cohere2""".split()  # noqa: SIM905
MIXTURES = """mixtral qwen3-moe-mixed deepseek deepseek-plain llama4 gpt-oss gemma4_text gemma4 glm4_moe
minimax_m2 deepseek_v2""".split()  # noqa: SIM905
IDS = tiny_models.token_ids(rows=2)


def as_stack(name):
    return re.sub(
        r"experts\.\d+\.(\w+)\.weight", r"experts.\1", re.sub(r"(?<=\d\.)(gate|up)_proj", "gate_up_proj", name)
    )


class Case:
    """A tiny model in F32, its quantized form, and that form's weights as F32 again."""

    def __init__(self, name, tare, folder, *options):
        self.name, self.source, self.out, self.plain = name, folder / "source", folder / "out", folder / "plain"
        self.source.mkdir()
        tiny_models.save(dataclasses.replace((MODELS | further_models.MODELS)[name], dtype="float32"), self.source)
        tare("quantize", self.source, "-o", self.out, *options)
        tare("convert", self.out, "-o", self.plain, "--layout", "plain")

    def by_tare(self, run, build, compute="f32", variables=None):
        words = (self.source, self.out, compute, IDS.shape[1], *IDS.flatten().tolist())
        found = json.loads(run(build / "tare_gradients", *words, variables=variables).stdout)
        assert found["tape_bytes"] <= found["tape_bound"]
        gradients = {}
        for name, values in found["gradients"].items():
            # The plain form stacks Llama 4's experts again. They come in order, each with its gate before its up.
            gradients.setdefault(as_stack(name) if self.name == "llama4" else name, []).extend(values)
        return found["kl"], {name: torch.tensor(values) for name, values in gradients.items()}

    def owners(self, gradients):
        """A model whose every parameter is the number of the gain or scale that it follows, from 1 on, or else 0."""

        def numbered(tensors):
            result, first = {name: torch.zeros_like(tensor) for name, tensor in tensors.items()}, 1
            for name, gradient in gradients.items():
                is_turned = tensors[name].ndim == 3 or (self.name.startswith("gpt2") and tensors[name].ndim == 2)
                shape = (tensors[name].mT if is_turned else tensors[name]).shape
                numbers = torch.arange(first, first + len(gradient)).repeat_interleave(shape.numel() // len(gradient))
                result[name] = (numbers.view(shape).mT if is_turned else numbers.view(shape)).float()
                first += len(gradient)
            return result

        return tiny_models.reference(self.name, rewrite(self.plain, self.plain.with_name("owners"), numbered))

    def by_autograd(self, gradients, prepare=lambda model: None):
        with torch.no_grad():
            wanted = tiny_models.reference(self.name, self.source)(IDS, use_cache=False).logits.log_softmax(-1)
        model = tiny_models.reference(self.name, self.plain)
        prepare(model)
        kl = (wanted.exp() * (wanted - model(IDS, use_cache=False).logits.log_softmax(-1))).sum()
        kl.backward()
        sums, owners = torch.zeros(1 + sum(map(len, gradients.values()))), self.owners(gradients)
        for name, parameter in model.named_parameters():
            if parameter.grad is not None:
                offset = type(model.get_submodule(name.rpartition(".")[0])).__name__ in tiny_models.GAINS_LESS_ONE
                terms = parameter.grad * (parameter.detach() + offset)
                sums.index_add_(0, owners.get_parameter(name).detach().long().flatten(), terms.flatten())
        return kl.item(), dict(zip(gradients, sums[1:].split([len(own) for own in gradients.values()]), strict=True))


def joined(gradients):
    return torch.cat(list(gradients.values()))


@pytest.mark.parametrize("name", DENSE + MIXTURES)
def test_gradients(name, tare, run, build, gpu, tmp_path):
    case = Case(name, tare, tmp_path, "--algo", "W4A16_NVFP4", "--method", "max")
    found = [case.by_tare(run, build, variables=variables) for variables in (None, gpu)]
    expected_kl, expected = case.by_autograd(found[0][1])
    assert len(expected) > 10
    for kl, gradients in found:
        assert kl == pytest.approx(expected_kl, rel=1e-3)
        # Gemma 4 applies this gain without its norm, and tare does not train it.
        for tensor in [tensor for tensor in expected if "pre_feedforward_layernorm_2" not in tensor]:
            assert (gradients[tensor] - expected[tensor]).norm() <= 1e-3 * expected[tensor].norm(), tensor
    # In 16 bits a token may go to another expert.
    for compute in TOLERANCE.keys() - {"f32"} if name in DENSE else ():
        assert relative_error(joined(case.by_tare(run, build, compute)[1]), joined(expected)) < 0.15, compute


def test_gradients_pass_straight_through_rounded_inputs(tare, run, build, calibration_options, tmp_path):
    options = ("--algo", "W4A8_AWQ", "--group-size", 16, "--method", "awq", "--layout", "modelopt")
    case = Case("llama", tare, tmp_path, *options, *calibration_options)
    stored = read_tensors(case.out)
    assert any(name.endswith("pre_quant_scale") and (factors != 1).any() for name, factors in stored.items())

    def round_inputs(model):
        for name, module in model.named_modules():
            if f"{name}.input_scale" in stored:
                step = stored[f"{name}.input_scale"] / stored.get(f"{name}.pre_quant_scale", 1)

                def rounded(_, inputs, step=step):
                    levels = (inputs[0].detach() / step).clamp(-448, 448).to(torch.float8_e4m3fn).float()
                    return inputs[0] + (levels * step - inputs[0].detach())

                module.register_forward_pre_hook(rounded)

    _, gradients = case.by_tare(run, build)
    # A last bit can decide between two levels.
    assert relative_error(joined(gradients), joined(case.by_autograd(gradients, round_inputs)[1])) < 0.1
