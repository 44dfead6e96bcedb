#include "base/buffer.h"
#include "base/memory_budget.h"
#include "base/sizes.h"
#include "support/scratch.h"

namespace tare {
namespace {

using testing::AllOf;
using testing::HasSubstr;

TEST(Buffer, IsAlignedAndKeepsItsMemoryUnlessItGrows) {
  Buffer buffer;
  EXPECT_TRUE(buffer.bytes().empty());
  for (const int64_t size : {int64_t{3}, (256 * kKiB) - 1, 256 * kKiB, (3 * kMiB) + 1}) {
    const std::span<std::byte> bytes = buffer.resize(size);
    ASSERT_EQ(std::ssize(bytes), size);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(bytes.data()) % 64, 0);
    std::ranges::fill(bytes, std::byte{7});
    EXPECT_TRUE(buffer.resize(0).empty());
    EXPECT_EQ(buffer.resize(size).data(), bytes.data());
    EXPECT_EQ(buffer.bytes().back(), std::byte{7});
  }
}

TEST(MemoryBudget, AChosenLimitIsUsedWhole) {
  EXPECT_EQ(MemoryBudget(1000).spare_after(400), 600);
  EXPECT_EQ(MemoryBudget(1000).spare_after(1000), 0);
  EXPECT_THAT(error_of([] { MemoryBudget(1000).spare_after(2'000'001); }),
              AllOf(HasSubstr("--max-memory"), HasSubstr("allow 3M")));
}

TEST(MemoryBudget, OfTheMachinesMemoryHalfIsLeftAlone) {
  const MemoryBudget budget(0);
  EXPECT_EQ(budget.spare_after(0) - budget.spare_after(2000), 1000);
  EXPECT_THAT(error_of([&] { budget.spare_after(int64_t{1} << 60); }, Fault::kMachine), HasSubstr("may use only"));
}

}  // namespace
}  // namespace tare
