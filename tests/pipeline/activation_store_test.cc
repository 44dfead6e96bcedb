#include "pipeline/run/activation_store.h"

#include <gtest/gtest.h>

#include <numeric>

#include "devices/device_choice.h"
#include "kernels/convert.h"
#include "support/gpu.h"
#include "support/scratch.h"

namespace tare {
namespace {

void expect_right_rows(int64_t memory, int64_t device_memory) {
  constexpr int64_t kWidth = 3;
  const std::vector<Batch> batches(3, Batch{.tokens = {0, 0}});
  const std::vector<int64_t> tokens{1, 2, 5};
  const Scratch folder;
  StoreLimits limits{memory, folder.folder(), device_memory};
  ActivationStore store(batches, kWidth, limits);
  std::array<Buffer, 2> scratch;
  const auto values_of = [](ConstMatrix rows) {
    std::vector<float> values(rows.rows * rows.cols);
    copy_into(rows, {values.data(), rows.rows, rows.cols});
    return values;
  };
  for (size_t batch = 0; batch < batches.size(); ++batch) {
    std::vector<float> values(6);
    std::iota(values.begin(), values.end(), static_cast<float>(6 * batch));
    store.write(batch, scratch[0], [&](Matrix rows) { copy_into({values.data(), 2, kWidth}, rows); });
  }
  const Matrix rows = scratch[1].device_matrix(3, 2);
  store.gather(tokens, rows);
  EXPECT_EQ(values_of(rows), (std::vector<float>{3, 4, 6, 7, 15, 16}));
  store.scatter_add(tokens, rows, 1, scratch[0]);
  store.copy_from(store, 0, 1, 1);
  EXPECT_EQ(values_of(store.read(1, scratch[0])), (std::vector<float>{0, 1, 2, 3, 7, 9}));
  EXPECT_EQ(values_of(store.read(2, scratch[0])), (std::vector<float>{12, 13, 14, 15, 31, 33}));
}

TEST(ActivationStore, GathersScattersAndCopiesAlikeInMemoryAndOnDisk) {
  for (const int64_t memory : {0, 24, 1000}) expect_right_rows(memory, 0);
}

TEST(ActivationStore, DoesSoOnADeviceToo) {
  const TestGpu gpu;
  const DeviceChoice device("cuda");
  for (const int64_t memory : {0, 24, 1000}) {
    for (const int64_t device_memory : {0, 24, 1000}) expect_right_rows(memory, device_memory);
  }
}

}  // namespace
}  // namespace tare
