#include "text/windows.h"

#include <gtest/gtest.h>

#include <string_view>
#include <unordered_set>

#include "text/unicode.h"

namespace tare {
namespace {

TEST(BuiltinText, IsCleanUtf8) {
  for (const BuiltinText which : {BuiltinText::kCalibration, BuiltinText::kEvaluation}) {
    EXPECT_TRUE(is_utf8(builtin_text(which)));
    EXPECT_EQ(builtin_text(which).find_first_of(std::string_view("\r\0", 2)), std::string_view::npos);
  }
}

// A passage seen twice is easy to predict, and one in both texts would flatter a calibrated model.
TEST(BuiltinText, NoPassageOccursTwiceInOrAcrossTheTexts) {
  constexpr size_t kPassage = 100;  // Bytes: about 30 tokens.
  std::unordered_set<std::string_view> seen;
  for (const BuiltinText which : {BuiltinText::kCalibration, BuiltinText::kEvaluation}) {
    const std::string_view text = builtin_text(which);
    ASSERT_GT(text.size(), 80'000);
    for (size_t at = 0; at + kPassage <= text.size(); ++at) {
      ASSERT_TRUE(seen.insert(text.substr(at, kPassage)).second) << text.substr(at, kPassage);
    }
  }
}

}  // namespace
}  // namespace tare
