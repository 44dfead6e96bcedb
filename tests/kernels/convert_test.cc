#include "kernels/convert.h"

#include "support/kernels.h"

namespace tare {
namespace {

TEST(Amax, FindsTheLargestMagnitudeOrWhatIsNotFiniteAtAnyPlace) {
  on_each_target([] {
    for (const DType dtype : {DType::kBf16, DType::kF16, DType::kF32}) {
      for (int64_t place = 0; place < 74; ++place) {
        const auto amax_with = [&](float value) {
          std::vector<float> values = normal_values(74, 1);
          values[place] = value;
          Buffer buffer;
          return amax(convert(as_rows(values.data(), 2, 37), dtype, buffer));
        };
        ASSERT_EQ(amax_with(-96), 96) << dtype_name(dtype);
        ASSERT_EQ(amax_with(-INFINITY), INFINITY) << dtype_name(dtype);
        ASSERT_TRUE(std::isnan(amax_with(-NAN))) << dtype_name(dtype);
      }
    }
  });
}

TEST(Amax, SkipsTheGapsBetweenRowsAndIsZeroForNothing) {
  Strided values(5, 19, 2);
  values.view().row(4)[18] = -50;
  on_each_target([&] {
    EXPECT_EQ(amax(values.view()), 50);
    EXPECT_EQ(amax(values.view().with_rows({0, 0})), 0);
  });
}

TEST(Convert, ClosesGapsAndCopiesOnlyWhenItMust) {
  Strided in(4, 21, 3);
  on_each_target([&] {
    Buffer buffer;
    Buffer unused;
    const FloatRows rows = convert(in.view(), DType::kF32, buffer);
    EXPECT_EQ(convert(rows, DType::kF32, unused).data, rows.data);
    Strided widened(4, 21, 4);
    widen_into(rows, widened.view());
    EXPECT_TRUE(widened.matches(in, 0));
    Strided copied(4, 21, 5);
    copy_into(in.view(), copied.view());
    EXPECT_TRUE(copied.matches(in, 0));
  });
}

TEST(Transpose, MovesElementsOfEachSize) {
  for (const int64_t size : {1, 2, 4}) {
    for (const auto& [rows, cols] : {std::pair(1, 1), {1, 70}, {33, 1}, {37, 131}}) {
      std::mt19937 random(1);
      std::vector<std::byte> in(size * rows * cols);
      for (std::byte& byte : in) byte = static_cast<std::byte>(random());
      std::vector<std::byte> wanted;
      for (int64_t col = 0; col < cols; ++col) {
        for (int64_t row = 0; row < rows; ++row) {
          std::copy_n(&in[((row * cols) + col) * size], size, std::back_inserter(wanted));
        }
      }
      std::vector<std::byte> out(in.size());
      transpose(in.data(), rows, cols, size, out.data());
      EXPECT_TRUE(out == wanted) << rows << " x " << cols << " x " << size;
    }
  }
}

}  // namespace
}  // namespace tare
