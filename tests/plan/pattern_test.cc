#include "plan/pattern.h"

#include "support/scratch.h"

namespace tare {
namespace {

constexpr const char* kModule = "model.layers.12.self_attn.qkv_proj";

TEST(Pattern, MatchesRunsOfWholeParts) {
  for (const char* text : {kModule, "qkv_proj", "layers.12", "model", " self_attn ", ".layers.12.", "qkv_proj.weight",
                           "*", "*_proj", "model.layers.1*", "layers.1[0-3]", "layers.??.self_attn", "*.self_attn.*"}) {
    EXPECT_TRUE(Pattern(text).matches(kModule)) << text;
  }
  for (const char* text : {"kv_proj", "layers.1", "layers.2", "attn", "layers.self_attn", "QKV_PROJ", "", ".", "["}) {
    EXPECT_FALSE(Pattern(text).matches(kModule)) << text;
  }
}

TEST(Pattern, ARegularExpressionMatchesFromTheStart) {
  EXPECT_TRUE(Pattern("re:.*kv_proj$").matches(kModule));
  EXPECT_TRUE(Pattern(R"(re:model\.layers\.1)").matches(kModule));
  EXPECT_FALSE(Pattern("re:lm_head|layers").matches(kModule));
  for (const char* text : {"re:a)|(b", R"(re:\Qa)"}) {
    EXPECT_THAT(error_of([&] { Pattern(text).matches(kModule); }), testing::HasSubstr("not a valid regular"));
  }
}

}  // namespace
}  // namespace tare
