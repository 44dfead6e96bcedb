"""`inspect` and the llm-awq layout against published files."""

import json

import pytest
import tiny_models
from checkpoints import read_tensors

# Of a model's config.json: the layout, the scheme and the group size.
CONFIGS = {
    "EXAONE-4.0-1.2B-W4A16": ("compressed-tensors", "W4A16", 128),
    "GLM-5.2-NVFP4": ("modelopt", "NVFP4", 16),
    "Llama-4-Scout-17B-16E-Instruct-FP8-dynamic": ("compressed-tensors", "FP8_PER_CHANNEL_PER_TOKEN", None),
    "Qwen-7B-Chat-Int4": ("gptq", "W4A16", 128),
    "Qwen2.5-7B-Instruct-AWQ": ("awq", "W4A16_AWQ", 128),
    "Qwen3-30B-A3B-FP8": ("fp8", "FP8_BLOCK_SCALES", 128),
    "Qwen3.5-MoE-NVFP4": ("compressed-tensors", "NVFP4", 16),
    "gpt-oss-120b": ("mxfp4", "W4A16_MXFP4", 32),
}


def pasted_json(file):
    text = file.read_text()
    return json.JSONDecoder().raw_decode(text, text.index("{"))[0]


def test_every_published_config(shared, tare, run, build):
    files = [*(shared / "samples" / "quant-configs").glob("*.json")]
    files += (shared / "samples" / "as-pasted").glob("*.hf_quant_config.txt")
    assert len(files) == 20
    for file in files:
        found, root = tare("inspect", file), pasted_json(file)
        assert found["warnings"] == [], file.name
        assert len(run(build / "tare", "inspect", file).stdout.splitlines()) <= 40, file.name
        if own := root.get("quantization"):
            assert (found["kind"], found["layout"]) == ("quant_config", "modelopt")
            assert found["exclude_modules"] == own.get("exclude_modules", [])
            assert [found.get(key) for key in ("quant_algo", "kv_cache_quant_algo", "group_size")] == [
                own.get(key) for key in ("quant_algo", "kv_cache_quant_algo", "group_size")
            ], file.name
        else:
            expected = CONFIGS[file.name.removesuffix(".config.json")]
            assert (found["layout"], found["quant_algo"], found.get("group_size")) == expected


@pytest.mark.parametrize("name", ["DeepSeek-R1", "Kimi-K2-Instruct"])
def test_the_makers_own_fp8_loads_in_every_server(name, shared, tare):
    found = tare("inspect", shared / "samples" / "model-configs" / f"{name}.json", "--gpu", "H200")
    assert found["engines"] == ["trtllm", "vllm", "sglang"]


def test_exclusions_are_shown_in_compact_form(shared, run, build):
    file = shared / "samples" / "as-pasted" / "deepseek-r1-nvfp4.hf_quant_config.txt"
    assert "model.layers.{0..60}.self_attn*" in run(build / "tare", "inspect", file).stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_mpt_index(encoding, shared, tare, tmp_path):
    text = (shared / "samples" / "as-pasted" / "mpt-30b-w4-g128-awq.index.txt").read_text()
    (tmp_path / "index.txt").write_text(text, encoding=encoding, newline="\r\n")
    found = tare("inspect", tmp_path / "index.txt")
    keys = ("kind", "layout", "tensor_count", "shard_count", "total_size")
    assert [found[key] for key in keys] == ["index", "llm-awq", 722, 6, 16102668288]


def test_mpt_30b_plans_as_it_was_published(shared, tare, tmp_path):
    config = json.loads((shared / "samples" / "model-configs" / "MPT-7B.json").read_text())
    config |= {"d_model": 7168, "n_layers": 48, "n_heads": 64, "max_seq_len": 8192}
    (tmp_path / "config.json").write_text(json.dumps(config))
    options = ("--algo", "W4A16_AWQ", "--layout", "llm-awq", "--shard-size", "3GiB", "--dry-run")
    plan = tare("quantize", tmp_path / "config.json", *options)

    index = pasted_json(shared / "samples" / "as-pasted" / "mpt-30b-w4-g128-awq.index.txt")
    assert {name: tensor["shard"] for name, tensor in plan["tensors"].items()} == index["weight_map"]
    assert plan["total_size"] == index["metadata"]["total_size"]


def test_a_narrow_mpt_goes_through(tare, tmp_path):
    source, out = tmp_path / "source", tmp_path / "out"
    source.mkdir()
    tiny_models.save(tiny_models.Tiny(tiny_models.mpt(d_model=128, n_heads=4)), source)
    options = ("--algo", "W4A16_AWQ", "--layout", "llm-awq", "--transforms", "--calib-samples", 8)
    tare("quantize", source, "-o", out, *options)

    assert json.loads((out / "quantize_config.json").read_text()) == {"bits": 4, "group_size": 128, "zero_point": True}
    assert read_tensors(out)["transformer.blocks.2.ffn.act.scales"].float().std() > 0.01
    assert tare("verify", out, "--against", source)["ok"]
    assert 1e-3 < tare("eval", out, "--task", "kl", "--against", source, "--samples", 4)["score"] < 0.1
    found = tare("inspect", out)
    assert (found["kind"], found["layout"], found["quant_algo"]) == ("checkpoint", "llm-awq", "W4A16_AWQ")
    weights = sum(tensor.numel() for tensor in read_tensors(source).values())
    assert found["bits_per_weight"] == 8 * sum(tensor.nbytes for tensor in read_tensors(out).values()) / weights
