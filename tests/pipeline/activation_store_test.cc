#include "pipeline/run/activation_store.h"

#include <gtest/gtest.h>

#include <numeric>

#include "support/scratch.h"

namespace tare {
namespace {

TEST(ActivationStore, GathersScattersAndCopiesAlikeInMemoryAndOnDisk) {
  constexpr int64_t kWidth = 3;
  const std::vector<Batch> batches(3, Batch{.tokens = {0, 0}});
  const std::vector<int64_t> tokens{1, 2, 5};
  for (const int64_t memory : {0, 24, 1000}) {
    const Scratch folder;
    ActivationStore store(batches, kWidth, {memory, folder.folder()});
    Buffer first;
    Buffer second;
    for (size_t batch = 0; batch < batches.size(); ++batch) {
      store.write(batch, first, [&](Matrix rows) { std::iota(rows.data, rows.row(2), static_cast<float>(6 * batch)); });
    }
    std::vector<float> rows(6);
    store.gather(tokens, {rows.data(), 3, 2});
    EXPECT_EQ(rows, (std::vector<float>{3, 4, 6, 7, 15, 16}));
    store.scatter_add(tokens, Matrix{rows.data(), 3, 2}, 1, first);
    store.copy_from(store, 0, 1, 1);
    const ConstMatrix copied = store.read(1, first);
    const ConstMatrix last = store.read(2, second);
    EXPECT_EQ(std::vector<float>(copied.data, copied.row(2)), (std::vector<float>{0, 1, 2, 3, 7, 9}));
    EXPECT_EQ(std::vector<float>(last.data, last.row(2)), (std::vector<float>{12, 13, 14, 15, 31, 33}));
  }
}

}  // namespace
}  // namespace tare
