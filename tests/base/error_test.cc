#include "base/error.h"

#include "support/scratch.h"

namespace tare {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Error, JoinsThePartsThatItHas) {
  EXPECT_STREQ(Error({.file = "a.json", .place = "key", .cause = "it is bad", .remedy = "mend it"}).what(),
               "a.json: key: it is bad\n  fix: mend it");
  EXPECT_STREQ(Error({.cause = "it is bad"}).what(), "it is bad");
}

TEST(Error, EscapesItsMessageButKeepsItsProblem) {
  const Error error({.fault = Fault::kMachine, .file = "a\nb", .cause = "\x1b[2J"});
  EXPECT_STREQ(error.what(), "a\\x0ab: \\x1b[2J");
  EXPECT_EQ(error.problem().file, "a\nb");
  EXPECT_EQ(error.problem().fault, Fault::kMachine);
}

TEST(Printable, LeavesOutTheMiddleBetweenWholeCharacters) {
  EXPECT_EQ(printable("abcdef", 6), "abcdef");
  EXPECT_EQ(printable("abcdefg", 6), "abc...efg");
  EXPECT_EQ(printable("ééééé", 6), "é...é");
  EXPECT_EQ(printable("abc", 0), "...");
}

TEST(Expect, NamesTheLineOfABug) {
  expect(true);
  EXPECT_THAT([] { expect(false); }, ThrowsMessage<std::logic_error>(HasSubstr("error_test.cc:")));
}

}  // namespace
}  // namespace tare
