#include "base/sizes.h"

#include "support/scratch.h"

namespace tare {
namespace {

TEST(Sizes, RoundingUp) {
  EXPECT_EQ(divide_up(0, 4), 0);
  EXPECT_EQ(divide_up(8, 4), 2);
  EXPECT_EQ(round_up(9, 4), 12);
}

TEST(Sizes, UnitsAreDecimalUnlessTheyHaveAnI) {
  EXPECT_EQ(parse_size("17", "--size"), 17);
  EXPECT_EQ(parse_size("17B", "--size"), 17);
  EXPECT_EQ(parse_size("500M", "--size"), 500'000'000);
  EXPECT_EQ(parse_size(" 1.5 gb ", "--size"), 1'500'000'000);
  EXPECT_EQ(parse_size("4.35MB", "--size"), 4'350'000);
  EXPECT_EQ(parse_size("3GiB", "--size"), 3 * kGiB);
  EXPECT_EQ(parse_size("2Ti", "--size"), 2048 * kGiB);
}

TEST(Sizes, WhatIsNoSizeIsRefusedWithItsOption) {
  for (const std::string text :
       {"", "G", "0", "-1G", "0.1", "1e3", "inf", "nan", "2X", "2GG", "2iB", "1,5G", "9999999T"}) {
    EXPECT_THAT(error_of([&] { parse_size(text, "--size"); }), testing::StartsWith("--size: \"" + text + "\" is not"));
  }
}

TEST(Sizes, FormatMovesToTheNextUnitWhereItWouldRoundToAThousand) {
  EXPECT_EQ(format_size(999), "999 B");
  EXPECT_EQ(format_size(1000), "1.0 kB");
  EXPECT_EQ(format_size(99'949), "99.9 kB");
  EXPECT_EQ(format_size(99'951), "100 kB");
  EXPECT_EQ(format_size(999'499), "999 kB");
  EXPECT_EQ(format_size(999'500), "1.0 MB");
  EXPECT_EQ(format_size(INT64_MAX), "9.2 EB");
}

}  // namespace
}  // namespace tare
