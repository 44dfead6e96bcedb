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

TEST(Strings, NamesThatDifferInTheirFirstNumberBecomeOne) {
  EXPECT_EQ(compact_names({"lm_head", "h.1.attn*", "h.10.attn*", "h.0.attn*", "h.2.attn*", "h.7*", "h.3.fc1",
                           "h.03.fc1", "h.4.experts.2"}),
            (std::vector<std::string>{"lm_head", "h.{0..2,10}.attn*", "h.7*", "h.3.fc1", "h.03.fc1", "h.4.experts.2"}));
}

}  // namespace
}  // namespace tare
