#include "eval/references.h"

#include "support/scratch.h"

namespace tare {
namespace {

using testing::HasSubstr;

constexpr const char* kTable = R"(# Scores: from nightly runs.
org/Small-1B:
  - accuracy: 40
  # The cache costs little.
  - quant_algo: FP8
    kv_cache_quant_algo: FP8
    accuracy: 39.5
# TODO: measure again.
org/Small-1B-Instruct:
  # Only with drafts.
  - spec_dec_algo: NGram
    dtype: auto
    accuracy: 45.25
)";

TEST(References, ReadAlikeWithoutTheirLineBreaks) {
  std::string flat = kTable;
  std::ranges::replace(flat, '\n', ' ');
  for (const std::string& text : {std::string(kTable), flat, "Here:\n```yaml\n" + std::string(kTable) + "```\n"}) {
    EXPECT_TRUE(looks_like_references(text));
    const ReferenceTable table = parse_references(text, "table");
    ASSERT_EQ(table.row_count(), 3);
    EXPECT_EQ(table.models[0].rows[1].spec.describe(), "quant_algo=FP8 kv_cache_quant_algo=FP8");
    EXPECT_EQ(table.find("org/Small-1B-Instruct")->rows[0].spec.describe(), "spec_dec_algo=NGram");
    EXPECT_EQ(table.models[1].rows[0].accuracy, 45.25);
  }
}

TEST(References, FaultsAreNamed) {
  const auto refusal = [](const std::string& text) { return error_of([&] { parse_references(text, "table"); }); };
  EXPECT_THAT(refusal("m:\n  - quant_algo: FP8\n"), HasSubstr("accuracy"));
  EXPECT_THAT(refusal("m:\n  - accuracy: 40,5\n"), HasSubstr("40,5"));
  EXPECT_THAT(refusal("m:\n  - accuracy: 405\n"), HasSubstr("from 0 to 100"));
  EXPECT_THAT(refusal("m: - accuracy: 4 # - accuracy: 5"), HasSubstr("how much this # comments out"));
  EXPECT_THAT(refusal("m: - accuracy: 4 - quant_algo:"), HasSubstr("lost its line breaks"));
}

TEST(References, GuessAKeyOnlyWhereItIsClear) {
  const ReferenceTable table = parse_references(kTable, "table");
  EXPECT_EQ(table.guess("other/small-1b-instruct-NVFP4")->key, "org/Small-1B-Instruct");
  EXPECT_EQ(table.guess("Small-1B_fp8-dynamic")->key, "org/Small-1B");
  EXPECT_EQ(table.guess("Small-1B-FP8_BLOCK_SCALES")->key, "org/Small-1B");
  EXPECT_EQ(table.guess("Small-1B-Chat"), nullptr);
  EXPECT_EQ(table.keys_like("Smal-1B-Instruct")[0], "org/Small-1B-Instruct");
}

TEST(References, ARowIsAddedInTheFilesOwnStyle) {
  const Scratch scratch;
  const JsonObject row{{"extra_acc_spec", "a: b\n#"}, {"accuracy", 7}};
  const auto added = [&](std::string_view text, const std::string& key) {
    return with_reference_row(scratch.write("table", text), key, row);
  };
  const std::string lines = "- extra_acc_spec: \"a: b\\n#\"\r\n  accuracy: 7\r\n";
  EXPECT_EQ(added("'a':\r\n- accuracy: 1 # One.\r\n\r\n# B.\r\nb:\r\n- accuracy: 2", "a"),
            "'a':\r\n- accuracy: 1 # One.\r\n" + lines + "\r\n# B.\r\nb:\r\n- accuracy: 2\r\n");
  EXPECT_EQ(added("# Empty.\n", "no"), "# Empty.\n\"no\":\n  - extra_acc_spec: \"a: b\\n#\"\n    accuracy: 7\n");
  EXPECT_THAT(error_of([&] { added("a: [{accuracy: 1}]\n", "a"); }), HasSubstr("layout"));
}

}  // namespace
}  // namespace tare
