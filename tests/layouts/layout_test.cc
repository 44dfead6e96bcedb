// What every row of layouts.inc has to satisfy. A new layout is covered without a change here.
#include "layouts/layout.h"

#include <gmock/gmock.h>

#include "layouts/packed_set.h"

namespace tare {
namespace {

std::string guessed_from(const std::vector<std::string>& leaves) {
  std::vector<TensorInfo> tensors;
  tensors.reserve(leaves.size());
  for (const std::string& leaf : leaves) tensors.push_back({"model.layers.0.mlp." + leaf});
  const LayoutGuess guess = guess_layout(tensors);
  return std::string(guess.layout != nullptr ? guess.layout->name() : "?") + " " + std::to_string(guess.linears);
}

TEST(Layouts, AreGuessedFromTheirTensorsNames) {
  EXPECT_EQ(guessed_from({"up_proj.weight"}), "? 0");
  EXPECT_EQ(guessed_from({"up_proj.weight", "up_proj.weight_scale"}), "? 1");
  EXPECT_EQ(guessed_from({"up_proj.qweight", "down_proj.qweight"}), "awq 2");
  EXPECT_EQ(guessed_from({"up_proj.qweight", "up_proj.g_idx"}), "gptq 1");
  EXPECT_EQ(guessed_from({"up_proj.qweight", "act.scales"}), "llm-awq 1");
  EXPECT_EQ(guessed_from({"up_proj.weight_packed", "up_proj.weight_scale"}), "compressed-tensors 1");
  EXPECT_EQ(guessed_from({"up_proj.weight_scale", "up_proj.weight_scale_2"}), "modelopt 1");
  EXPECT_EQ(guessed_from({"up_proj.weight_scale_inv"}), "fp8 1");
  EXPECT_EQ(guessed_from({"experts.down_proj_blocks"}), "mxfp4 1");
  EXPECT_EQ(guessed_from({"up_proj.weight", "up_proj.weight.absmax", "up_proj.weight.nested_absmax"}),
            "bitsandbytes 1");
}

TEST(Layouts, ListInTheirTraitsWhatTheyWrite) {
  for (const Layout* layout : all_layouts()) {
    if (!layout->holds_codes() || !layout->traits().is_written || layout->is_gguf()) continue;
    const bool stacked = layout->widest_extent() == Extent::kExperts;
    const MatrixSpec matrix{"mlp.experts.down_proj", 256, 256, stacked, stacked ? 2 : 0};
    int held = 0;
    for (const char* name : {"NVFP4", "FP8", "FP8_BLOCK_SCALES", "W4A16_AWQ", "W4A16_MXFP4"}) {
      const std::optional<Scheme> scheme = layout->fit(*find_scheme(name), DType::kBf16);
      if (!scheme) continue;
      ++held;
      std::vector<TensorInfo> tensors;
      for (const Part& part : layout->parts({matrix, *scheme})) tensors.push_back(part.tensor);
      EXPECT_EQ(holder_of_codes(tensors[0]).value_or(MatrixSpec()).module, matrix.module) << layout->name() << name;
      EXPECT_EQ(guess_layout(tensors).linears, 1) << layout->name() << name;
    }
    EXPECT_GT(held, 0) << layout->name();
  }
}

}  // namespace
}  // namespace tare
