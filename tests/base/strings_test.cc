#include "base/strings.h"

#include <gmock/gmock.h>

namespace tare {
namespace {

using testing::ElementsAre;

TEST(Strings, LowerCaseChangesOnlyAsciiLetters) { EXPECT_EQ(lower_case("@AZ[ az É4"), "@az[ az É4"); }

TEST(Strings, TrimKeepsInnerSpace) {
  EXPECT_EQ(trim(" \t a b\r\n"), "a b");
  EXPECT_EQ(trim(" \n"), "");
}

TEST(Strings, SplitKeepsEmptyParts) {
  EXPECT_THAT(split(",a,,b,", ','), ElementsAre("", "a", "", "b", ""));
  EXPECT_THAT(split("", ','), ElementsAre(""));
}

TEST(Strings, CommaList) {
  EXPECT_EQ(comma_list({}), "");
  EXPECT_EQ(comma_list({"a", "b", "c"}), "a, b, c");
}

}  // namespace
}  // namespace tare
