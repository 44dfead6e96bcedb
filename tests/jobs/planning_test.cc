#include "job_test.h"

namespace tare {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;
using Planning = JobTest;

constexpr std::string_view kRecipe = R"({
  "producer": {"name": "modelopt", "version": "0.31.0"},
  "quantization": {"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8", "group_size": 16,
                   "exclude_modules": ["lm_head", "model.layers.1.self_attn*"]}
})";

std::string replaced(std::string_view original, std::string_view from, std::string_view to) {
  std::string text(original);
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

TEST_F(Planning, ARecipeAsPastedGivesWhatItsFlagsWould) {
  options_.exclude = {"layers.1.self_attn"};
  const TinyCheckpoint expected = quantized();
  const Path flat = scratch_.write("flat.json", dump_json(expected.config));
  options_.algo = options_.kv_cache = "";
  options_.exclude.clear();
  for (const std::string& text :
       {std::string(kRecipe), read_file(flat, kMiB), fmt::format("hf_quant_config.json\n\n{}\n", kRecipe),
        fmt::format("\xEF\xBB\xBF```json\r\n{}\r\n```\r\nThanks!", kRecipe), replaced(kRecipe, "\"", "\u201D"),
        replaced(kRecipe, " ", "\u00A0"), replaced(kRecipe, "model.layers", "language_model.model.layers"),
        replaced(kRecipe, "model.layers", "model.language_model.layers")}) {
    options_.recipe = scratch_.write("recipe.txt", text);
    EXPECT_TRUE(quantized().tensors == expected.tensors) << text;
    EXPECT_THAT(report_.warnings, testing::IsEmpty()) << text;
  }
}

TEST_F(Planning, FlagsOverrideARecipe) {
  options_.recipe = scratch_.write("recipe.json", replaced(kRecipe, "\"lm_head\"", "\"model.layers.61*\""));
  options_.algo = "FP8";
  options_.kv_cache = "none";
  options_.exclude = {"layers.0.mlp.down_proj"};
  const TinyCheckpoint out = quantized();
  EXPECT_EQ(out.tensors.at("model.layers.0.self_attn.q_proj.weight").dtype, DType::kF8E4M3);
  EXPECT_EQ(out.tensors.at("model.layers.1.self_attn.q_proj.weight").dtype, DType::kBf16);
  EXPECT_EQ(out.tensors.at("model.layers.0.mlp.down_proj.weight").dtype, DType::kBf16);
  EXPECT_FALSE(out.tensors.contains("model.layers.0.self_attn.k_proj.k_scale"));
  EXPECT_THAT(report_.warnings, Contains(HasSubstr("model.layers.61*")));
}

TEST_F(Planning, RefusesARecipeThatItWouldMisread) {
  options_.algo = "";
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "no JSON"},
      {std::string(kRecipe.substr(0, kRecipe.size() - 30)), "line 4"},
      {std::string(kRecipe.substr(1)), "not valid JSON"},
      {fmt::format("{0}\n{0}", kRecipe), "line 6"},
      {replaced(kRecipe, "NVFP4", "INT3"), "INT3"},
      {replaced(kRecipe, "16", "32"), "group_size"},
      {replaced(kRecipe, "exclude_modules", "exclude_module"), "quantization.exclude_module:"},
      {replaced(kRecipe, "\"lm_head\"", "7"), "exclude_modules[0]"},
      {replaced(kRecipe, "lm_head", "*"), "nothing to quantize"},
  };
  for (const auto& [text, cause] : cases) {
    options_.recipe = scratch_.write("recipe.txt", text);
    EXPECT_THAT(refusal(), AllOf(HasSubstr("recipe.txt"), HasSubstr(cause))) << text;
  }
}

TEST_F(Planning, ADryRunForetellsEveryTensorAndWritesNothing) {
  options_.shard_size = "10kB";
  quantized();
  const TensorSet written = read_shards(out_);
  const Field real = json_of(report_);
  options_.dry_run = true;
  options_.output = scratch_ / "other";
  const Path lone = scratch_.write("lone/config.json", dump_json(model_.config));
  const auto before = files_in(scratch_.folder());
  for (const Path& model : {source_, lone, lone.parent_path()}) {
    options_.model = model;
    const Field plan = json_of(quantize(options_));
    ASSERT_EQ(plan["tensors"].members().size(), written.tensors().size());
    for (const TensorInfo& tensor : written.tensors()) {
      const Field entry = plan["tensors"][tensor.name];
      EXPECT_EQ(entry["dtype"].string(), dtype_name(tensor.dtype));
      EXPECT_EQ(dump_json(entry["shape"].json()), dump_json(tensor.shape));
      EXPECT_EQ(entry["shard"].string(), Path(tensor.file).filename());
    }
    for (const char* key : {"total_size", "quantization"})
      EXPECT_EQ(dump_json(plan[key].json()), dump_json(real[key].json()));
    EXPECT_EQ(plan["tensors"]["model.layers.0.mlp.up_proj.weight"]["format"].string(), "NVFP4");
    EXPECT_GT(plan["estimated_seconds"].number(), 0);
  }
  EXPECT_TRUE(files_in(scratch_.folder()) == before);
}

TEST_F(Planning, TensorParallelSizesKeepHeadsAndBlocksWhole) {
  options_.dry_run = true;
  const auto sizes = [&](const std::string& algo, int heads, int keys, int inner) {
    const std::string shape =
        fmt::format(R"("num_attention_heads": {}, "num_key_value_heads": {}, "intermediate_size": {}, "head_dim": 64)",
                    heads, keys, inner);
    options_.model = scratch_.write("config.json", dump_json(tiny_config("llama", shape)));
    options_.algo = algo;
    const Field report = json_of(quantize(options_));
    return dump_json(report["verdicts"]["vllm"]["tensor_parallel_sizes"].json()) + " in vLLM, " +
           dump_json(report["tensor_parallel_sizes"].json()) + " in all";
  };
  EXPECT_EQ(sizes("NVFP4", 8, 2, 1024), "[1,2,4,8] in vLLM, [1,2,4,8] in all");
  EXPECT_EQ(sizes("NVFP4", 12, 3, 1024), "[1] in vLLM, [1] in all");
  // TensorRT-LLM's kernels take a rank's share in multiples of 32 for NVFP4, and of 16 for FP8.
  EXPECT_EQ(sizes("NVFP4", 8, 2, 96), "[1,2] in vLLM, [1] in all");
  EXPECT_EQ(sizes("FP8", 8, 2, 96), "[1,2,4,8] in vLLM, [1,2] in all");
}

using DryRun = WideJobTest;

TEST_F(DryRun, NamesTheFormatOfCodesUnderAnyName) {
  options_.algo = "W4A16_AWQ";
  options_.dry_run = true;
  for (const auto& [layout, codes, other] :
       {std::array{"awq", "qweight", "qzeros"}, {"compressed-tensors", "weight_packed", "weight_scale"}}) {
    options_.layout = layout;
    const Field tensors = json_of(quantize(options_))["tensors"];
    const std::string module = "model.layers.0.mlp.up_proj.";
    EXPECT_EQ(tensors[module + codes]["format"].string(), "W4A16_AWQ");
    EXPECT_EQ(tensors[module + other]["format"].string(), "scale");
  }
}

TEST_F(DryRun, KnowsWhatTheDiskHoldsAtTheMost) {
  TinyCheckpoint::random(tiny_config("llama", R"("num_hidden_layers": 3)")).write(source_);
  options_.calib = write_windows(data_, random_windows(std::vector<int64_t>(20, 16)));
  options_.calib_samples = 20;
  options_.calib_length = 16;
  int64_t most = 0;
  inject_file_fault([&](std::string_view /*operation*/, const Path& /*path*/) {
    int64_t bytes = 0;
    for (const auto& [name, contents] : files_in(out_)) bytes += std::ssize(contents);
    most = std::max(most, bytes);
    return 0;
  });
  quantize(options_);
  options_.dry_run = true;
  EXPECT_NEAR(json_of(quantize(options_))["peak_disk"].number() / static_cast<double>(most), 1, 0.1);
}

}  // namespace
}  // namespace tare
