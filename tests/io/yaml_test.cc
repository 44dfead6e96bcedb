#include "io/yaml.h"

#include "support/scratch.h"

namespace tare {
namespace {

using testing::HasSubstr;

std::string as_json(const std::string& text) { return dump_json(parse_yaml(text, "a.yaml").json()); }

TEST(Yaml, TypesBareScalarsAndExpandsAliases) {
  EXPECT_EQ(as_json("a: &one [1, 2.5, '3', True, ~]\nb: *one\n---\n---\n"),
            R"({"a":[1,2.5,"3",true,null],"b":[1,2.5,"3",true,null]})");
}

TEST(Yaml, RefusesACommaThatStartsADocument) {
  for (const char* text : {",", "[1]\n,", "a: 1\n---\n, b", "'a',"}) {
    EXPECT_THAT(error_of([&] { as_json(text); }), HasSubstr("not valid YAML")) << text;
  }
}

TEST(Yaml, TakesTheDeepestNestingAndNamesTheLimitBeyondIt) {
  const auto nested = [](size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_EQ(as_json(nested(kMaxJsonDepth)), nested(kMaxJsonDepth));
  for (const std::string& text : {nested(kMaxJsonDepth + 1), nested(10'000), std::string("&a [*a]")}) {
    EXPECT_THAT(error_of([&] { as_json(text); }), HasSubstr("limit of 100 levels"));
  }
}

}  // namespace
}  // namespace tare
