// `verify` finds nothing in what tare has made, whatever the source's weights look like.
#include <functional>

#include "engines/exclusion_list.h"
#include "job_test.h"

namespace tare {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

struct Oddity {
  const char* name;
  float (*weight)(float usual, int64_t index);  // Rows have 128 or 256 weights.
};

constexpr auto kOddities = std::to_array<Oddity>({
    {"dead", [](float, int64_t) { return 0.0F; }},
    {"dead_rows", [](float usual, int64_t index) { return index / 256 % 2 == 0 ? 0 : usual; }},
    {"constant", [](float, int64_t) { return 1.0F; }},
    {"ramp", [](float, int64_t index) { return static_cast<float>(index - 8192) / 32768; }},
    {"positive", [](float usual, int64_t) { return std::abs(usual); }},
    {"off_centre", [](float usual, int64_t) { return usual + 0.03F; }},
    {"signs", [](float usual, int64_t) { return std::copysign(0.1F, usual); }},
    {"withered", [](float usual, int64_t) { return usual * 1e-20F; }},
    {"outlier", [](float usual, int64_t index) { return index == 700 ? 1e4F : usual; }},
});

class OddWeights : public WideJobTest, public testing::WithParamInterface<Oddity> {
 protected:
  OddWeights() {
    for (auto& [name, tensor] : model_.tensors) {
      if (!name.starts_with("model.layers.1") || tensor.shape.size() != 2) continue;
      std::vector<float> values = tensor.values();
      for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = GetParam().weight(values[i], i);
      tensor = TinyTensor::of(values, tensor.shape, tensor.dtype);
    }
    model_.write(source_);
  }

  std::string findings(const Path& checkpoint, const Path& against) const {
    const Report report = verify({.checkpoint = checkpoint, .against = against, .common = options_.common});
    return dump_json(json_of(report)["findings"].json());
  }
};

INSTANTIATE_TEST_SUITE_P(All, OddWeights, testing::ValuesIn(kOddities),
                         [](const auto& test) { return test.param.name; });

TEST_P(OddWeights, GiveNoFinding) {
  for (const auto& [algo, layout, method] :
       std::vector<std::array<std::string, 3>>{{"NVFP4", "modelopt", ""},
                                               {"FP8_PER_CHANNEL_PER_TOKEN", "compressed-tensors", "max"},
                                               {"W4A16", "gptq", "max"},
                                               {"W4A16", "llm-awq", "max"},
                                               {"W4A16", "plain", "max"},
                                               {"W4A8_AWQ", "modelopt", "awq"}}) {
    SCOPED_TRACE(fmt::format("{} in {}", algo, layout));
    options_.algo = algo;
    options_.layout = layout;
    options_.method = method;
    quantized();
    EXPECT_EQ(findings(out_, ""), "[]");
    EXPECT_EQ(findings(out_, source_), "[]");
  }
}

TEST_P(OddWeights, GiveNoErrorInSomebodyElsesCheckpoint) {
  options_.algo = "W4A16";
  options_.method = "max";
  for (const char* layout : {"awq", "compressed-tensors"}) {
    options_.layout = layout;
    const Path copy = quantized().write(scratch_ / "copy");
    EXPECT_TRUE(verify({.checkpoint = copy}).passed) << layout;
    if (const std::string_view name = GetParam().name; name != "off_centre" && name != "withered") {
      EXPECT_EQ(findings(copy, ""), "[]") << layout;
    }
  }
}

TEST_P(OddWeights, HideNeitherDamageNorAnotherSource) {
  options_.algo = "NVFP4_AWQ";
  options_.layout = "modelopt";
  TinyCheckpoint damaged = quantized();
  TinyCheckpoint other = model_;
  other.tensors.at("model.layers.0.mlp.down_proj.weight") =
      TinyCheckpoint::random(model_.config, DType::kBf16, 2).tensors.at("model.layers.0.mlp.down_proj.weight");
  EXPECT_THAT(findings(out_, other.write(scratch_ / "other")), HasSubstr("layers.0.mlp.down_proj"));

  const std::string name = "model.layers.1.mlp.down_proj.weight";
  std::ranges::fill(damaged.tensors.at(name).bytes, std::byte{0xF7});
  copy_contents(damaged.write(scratch_ / "damaged") / "model.safetensors", out_ / "model.safetensors");
  EXPECT_THAT(findings(out_, source_), HasSubstr(name));
}

TEST(EntryIndex, KeepsEveryEntryThatCouldMatch) {
  const std::vector<std::string> entries{"lm_head",
                                         "model.layers.1",
                                         "model.layers.12.mlp*",
                                         "model.layers.2.mlp",
                                         "model.layers.[0-3].mlp.4",
                                         R"(re:model\.layers\.2\.mlp$)",
                                         R"(re:model\.layers\.3?12)",
                                         R"(re:model\.layers\.3|.*mlp)"};
  EXPECT_THAT(EntryIndex(entries).candidates("model.layers.12.mlp"), ElementsAre(0, 1, 2, 4, 6, 7));
  EXPECT_THAT(EntryIndex(entries).candidates("model.layers.2.mlp"), ElementsAre(0, 3, 4, 5, 6, 7));
}

}  // namespace
}  // namespace tare
