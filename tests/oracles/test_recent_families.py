"""The families of recent_models.py quantize, verify and load. Their logits are in test_logits.py."""

import json
import re
import shutil
from fnmatch import fnmatchcase

import pytest
import tiny_models
import torch
import wide_models
from checkpoints import as_bytes, read_tensors
from expert_models import in_fp8_tiles, rewrite
from test_engines import fault_in_transformers
from test_families import exclusions
from test_vllm import by_layer

pytestmark = pytest.mark.filterwarnings("ignore")

JOBS = [("modelopt", "NVFP4+kv"), ("modelopt", "FP8+kv"), ("compressed-tensors", "INT4")]
SPARSE = ["deepseek_v32", "glm_moe_dsa"]  # test_vllm.py's sweep has these, with a cache of the published size.


@pytest.mark.parametrize(("layout", "recipe"), JOBS)
@pytest.mark.parametrize("name", wide_models.RECENT)
def test_verifies_and_loads(name, layout, recipe, source, written, tare, vllm_report):
    ours = written(f"wide-{name}", layout, recipe)
    assert tare("verify", ours["folder"], "--against", source(f"wide-{name}"))["ok"]
    assert "vllm" in ours["engines"]
    if name not in SPARSE:
        theirs = vllm_report(ours["folder"])
        assert_in_vllm(theirs)
        assert any("Unquantized" not in method for method in theirs["modules"].values())
    if recipe == "INT4":
        fault = fault_in_transformers(ours["folder"])
        assert ("transformers" in ours["engines"]) == (not fault), fault


@pytest.mark.parametrize(
    ("name", "kept"),
    [
        ("qwen3_next", "in_proj_ba conv1d gate shared_expert_gate"),
        ("qwen3_5_moe_text", "in_proj_a in_proj_b conv1d gate shared_expert_gate"),
        ("gemma4", "per_layer_input_gate per_layer_projection per_layer_model_projection"),
        ("gemma4_text", "proj"),
        ("glm_moe_dsa", "wq_b wk weights_proj kv_b_proj gate"),
        ("nemotron3-latent", "conv1d gate"),
        ("minimax_m2", "gate"),
    ],
)
def test_keeps_and_excludes_what_steers(name, kept, written):
    folder = written(f"wide-{name}", *JOBS[0])["folder"]
    matrices = {key: t for key, t in read_tensors(folder).items() if key.endswith(".weight") and t.ndim > 1}
    floats = {key.removesuffix(".weight") for key, t in matrices.items() if t.dtype == torch.bfloat16}
    floats = {module for module in floats if not re.search("embed_|embeddings|tower|lm_head", module)}
    assert {module.rpartition(".")[2] for module in floats} == set(kept.split())
    assert all(any(fnmatchcase(module, pattern) for pattern in exclusions(folder)) for module in floats)


def test_delta_nets_fused_linears_share_their_scales_and_exclusion(written, quantized):
    tensors, block = read_tensors(written("wide-qwen3_5_text", *JOBS[0])["folder"]), "model.layers.0.linear_attn"
    for scale in ("weight_scale_2", "input_scale"):
        assert tensors[f"{block}.in_proj_qkv.{scale}"] == tensors[f"{block}.in_proj_z.{scale}"]
    assert f"{block}.in_proj_qkv" in exclusions(quantized("qwen3_5_text", "FP8", None, "--exclude", "in_proj_z"))


def test_copies_and_excludes_mtp(source, tare, vllm_report, tmp_path):
    def with_mtp(tensors):
        layer = {key.replace("model.language_model.layers.3", "mtp.layers.0"): t for key, t in tensors.items()}
        return (
            tensors
            | {key: t for key, t in layer.items() if key.startswith("mtp.")}
            | {"mtp.fc.weight": torch.ones(256, 512).bfloat16()}
        )

    folder, out = rewrite(source("wide-qwen3_5_moe"), tmp_path / "source", with_mtp), tmp_path / "out"
    options = ("--algo", "FP8", "--method", "max", "--calib-samples", 1, "--target", "vllm")
    assert not tare("quantize", folder, "-o", out, *options)["warnings"]
    before, after = ({key: t for key, t in as_bytes(read_tensors(f)).items() if "mtp" in key} for f in (folder, out))
    assert before == after != {}
    assert "mtp*" in exclusions(out)
    assert all(problem.startswith("mtp.") for problem in vllm_report(out)["problems"])


@pytest.mark.parametrize("name", ["qwen3_5_moe", "nemotron3-latent", "nemotron3-square", "minimax_m2"])
def test_stacked_experts_give_the_same_bytes(name, source, output_of):
    assert any(key.endswith(".experts.down_proj") for key in read_tensors(source(f"{name}-as-held")))
    expected = output_of(source(name))
    held = output_of(source(f"{name}-as-held"))
    assert {
        re.sub(r"^model\.", "backbone." if name.startswith("nemo") else "model.", key): t for key, t in held.items()
    } == expected


def test_kimis_packed_experts_are_decoded_while_reading(source, output_of, tmp_path):
    from compressed_tensors.compressors import pack_to_int32

    torch.manual_seed(0)
    stored, decoded = {}, read_tensors(source("wide-kimi_k25"))
    for name, value in decoded.items():
        if ".experts." not in name:
            stored[name] = value
            continue
        codes = torch.randint(-8, 8, value.shape, dtype=torch.int8)
        scales = (0.01 + 0.01 * torch.rand(len(value), value.shape[1] // 32)).bfloat16()
        stored |= {f"{name}_packed": pack_to_int32(codes, 4), f"{name}_scale": scales}
        stored[f"{name}_shape"] = torch.tensor(value.shape, dtype=torch.int32)
        decoded[name] = (codes * scales.float().repeat_interleave(32, 1)).bfloat16()
    weights = {"num_bits": 4, "type": "int", "symmetric": True, "strategy": "group", "group_size": 32}
    settings = {"quant_method": "compressed-tensors", "format": "pack-quantized", "quantization_status": "compressed"}
    settings["config_groups"] = {"group_0": {"targets": ["Linear"], "weights": weights}}
    settings["ignore"] = ["lm_head", "re:.*self_attn.*", "re:.*shared_experts.*", r"re:.*mlp\.(gate|up|down)_proj.*"]
    text = wide_models.RECENT["kimi_k25"]["text_config"] | {"quantization_config": settings}
    released = rewrite(source("wide-kimi_k25"), tmp_path / "int4", lambda _: stored, text_config=text)
    assert output_of(rewrite(source("wide-kimi_k25"), tmp_path / "bf16", lambda _: decoded)) == output_of(released)
    assert "pack-quantized" not in (tmp_path / "out" / "config.json").read_text()


def test_an_indexer_in_block_fp8_is_sound_and_decoded(source, output_of, tare, tmp_path):
    """DeepSeek publishes wq_b and wk as codes, and weights_proj as floats."""
    names = {"indexer.wq_b": "indexer.q_proj", "indexer.wk": "indexer.k_proj", "weights_proj": "weights_floats"}

    def renamed(tensors, pairs):
        for old, new in pairs:
            tensors = {key.replace(old, new): value for key, value in tensors.items()}
        return tensors

    both = in_fp8_tiles(renamed(read_tensors(source("wide-deepseek_v32")), names.items()), 128, 128)
    stored, decoded = (renamed(tensors, [(new, old) for old, new in names.items()]) for tensors in both)
    settings = {"quant_method": "fp8", "weight_block_size": [128, 128], "activation_scheme": "dynamic"}
    released = rewrite(source("wide-deepseek_v32"), tmp_path / "fp8", lambda _: stored, quantization_config=settings)
    assert tare("verify", released)["ok"]
    assert output_of(rewrite(source("wide-deepseek_v32"), tmp_path / "bf16", lambda _: decoded)) == output_of(released)


@pytest.mark.parametrize("name", ["gemma4-moe", "nemotron3-latent"])
def test_mixed_precision_sees_experts_whose_sum_a_later_branch_takes_up(
    name, source, tare, calibration_options, tmp_path
):
    options = ("--algo", "MIXED_PRECISION", "--formats", "NVFP4,FP8", "--bits", 8, *calibration_options)
    groups = tare("quantize", source(name), "-o", tmp_path / "out", *options)["mixed_precision"]["groups"]
    assert any(key.endswith(".experts") for key in groups)
    assert all(0 < group["kl"]["FP8"] < group["kl"]["NVFP4"] for group in groups.values())


def test_a_shared_cache_has_no_scales(quantized):
    scaled = {key for key in read_tensors(quantized("gemma4_text", "FP8", "FP8")) if key.endswith("k_scale")}
    assert scaled == {"model.layers.0.self_attn.k_proj.k_scale"}  # Layers 1 and 2 lend their caches to 4 and 3.


def assert_in_vllm(report):
    assert report["error"] is None
    assert report["problems"] == []


@pytest.mark.parametrize("layout", ["modelopt", "compressed-tensors"])
@pytest.mark.parametrize("recipe", ["NVFP4+kv+mlp", "NVFP4+kv+fp8_attention"])
def test_lists_name_the_v_proj_that_gemma_4_does_not_store(layout, recipe, written, tare, vllm_report):
    folder = written("wide-gemma4_unified", layout, recipe)["folder"]
    assert tare("verify", folder)["findings"] == []
    report, tensors = vllm_report(folder), read_tensors(folder)
    assert_in_vllm(report)
    for kind in "kv":
        stored = by_layer({key: value.item() for key, value in tensors.items() if key.endswith(f".{kind}_scale")})
        loaded = {index: torch.tensor(layer[kind]).item() for index, layer in by_layer(report["kv_cache"]).items()}
        assert loaded == pytest.approx(stored, rel=2**-8)


def test_verify_misses_that_v_proj_as_vllm_does(written, run, build, vllm_report, tmp_path):
    folder = shutil.copytree(written("wide-gemma4_unified", "modelopt", "NVFP4+kv+mlp")["folder"], tmp_path / "out")
    for file in (folder / "config.json", folder / "hf_quant_config.json"):
        file.write_text(re.sub(r'"[^"]*\.1\.self_attn\.v_proj",', "", file.read_text()))
    assert "some but not all shards" in vllm_report(folder)["error"]
    done = run(build / "tare", "verify", folder, "--target", "vllm", status=1)
    assert "v_proj, which vLLM counts" in done.stdout + done.stderr


def test_converts_a_gemma_4_with_scales_and_codes_that_tare_would_not_write(written, tare, tmp_path):
    def with_more(tensors):
        first = {key: t for key, t in tensors.items() if re.search(r"model\.layers\.0\.self_attn\.[kv]_proj", key)}
        scales = {key.replace(".0.", ".2."): t for key, t in first.items() if key.endswith(("k_scale", "v_scale"))}
        unused = {key.replace(".0.", ".3."): t for key, t in first.items() if re.search("weight|input_scale", key)}
        return tensors | scales | unused

    folder = rewrite(written("wide-gemma4", *JOBS[1])["folder"], tmp_path / "theirs", with_more)
    tare("convert", folder, "-o", tmp_path / "out", "--layout", "compressed-tensors")
    after = read_tensors(tmp_path / "out")
    assert "model.language_model.layers.2.self_attn.k_scale" in after
    assert not [key for key in after if ".3.self_attn.k_proj" in key]


def test_the_docs_list_the_programs_families(run, build, request, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(tiny_models.llama(model_type="no_such_family")))
    error = run(build / "tare", "quantize", tmp_path / "config.json", "--algo", "NVFP4", "--dry-run", status=2).stderr
    known = re.split(", | or | and ", re.search("one of these: (.*)", error)[1])
    table = (
        (request.config.rootpath / "docs/models.md").read_text().partition("| `model_type` |")[2].partition("\n\n")[0]
    )
    assert sorted(re.findall("`(.+?)`", table)) == sorted(known)
