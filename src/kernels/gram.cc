// The sums behind GPTQ's Hessians. See add_upper_gram in algebra.h.
#include <algorithm>
#include <optional>
#include <utility>

#include "base/sizes.h"
#include "base/threads.h"
#include "kernels/device_kernels.h"
#include "kernels/int16_product.h"
#include "kernels/matmul.h"
#include "kernels/tile_product.h"

namespace tare {
namespace {

// Some columns of a batch's first operand, and the rows of a sum that they make.
struct GramStrip {
  FloatRows GramRows::* operand;
  Range cols;
  Matrix sum;
  int64_t first_needed;  // The columns of the sum before this one lie below the diagonal.
};

std::vector<GramStrip> strips_of(Matrix sum, Matrix mixed, int64_t height) {
  std::vector<GramStrip> strips;
  for (const Range rows : cut(sum.rows, height))
    strips.push_back({&GramRows::rows, rows, sum.with_rows(rows), rows.first});
  for (const Range rows : cut(mixed.rows, height)) strips.push_back({&GramRows::other, rows, mixed.with_rows(rows), 0});
  return strips;
}

// cuBLAS has no symmetric product of BF16, so the triangle is taken as a few strips that start at the diagonal.
void add_on_device(const DeviceKernels& device, std::span<const GramRows> batches, Matrix sum, Matrix mixed) {
  const auto columns = [](FloatRows all, Range some) {
    return AnyRows{all.dtype, all.at(some.first), all.rows, some.count, all.cols};
  };
  for (const GramRows& batch : batches) {
    for (const GramStrip& strip : strips_of(sum, mixed, 2048)) {
      const Range cols{strip.first_needed, sum.cols - strip.first_needed};
      device.multiply({{columns(batch.*strip.operand, strip.cols), true},
                       {columns(batch.rows, cols)},
                       {strip.sum.with_cols(cols), 0},
                       true});
    }
  }
}

constexpr int64_t kGramTile = 256;

ConstMatrix columns_of(FloatRows rows, Range cols) { return as_matrix(rows).with_cols(cols); }

// Many tiles read each strip, so the strips are first brought into the form that 16-bit products read. Only in BF16 is
// that another form for the second operand.
class PackedStrips {
 public:
  PackedStrips(std::span<const GramRows> batches, DType compute, const std::vector<GramStrip>& strips,
               const std::vector<Range>& cols, Buffer& memory)
      : seconds_(compute == DType::kBf16 ? std::ssize(strips) : 0),
        per_batch_(std::max(std::ssize(strips), seconds_ + std::ssize(cols))) {
    int64_t bytes = 0;
    const auto reserve = [&](int64_t more) { offsets_.push_back(std::exchange(bytes, bytes + round_up(more, 64))); };
    for (const GramRows& batch : batches) {
      const int64_t tokens = batch.rows.rows;
      if (compute == DType::kI16) {
        for (const GramStrip& strip : strips) reserve(int16_operand_bytes(tokens, strip.cols.count));
        continue;
      }
      for (const GramStrip& strip : strips) reserve(tokens * strip.cols.count * dtype_bytes(DType::kBf16));
      for (const Range some : cols) reserve(packed_tile_bytes(DType::kBf16, tokens, some.count));
    }
    start_ = memory.resize(bytes).data();
    parallel_tasks(std::ssize(offsets_), [&](int64_t task) {
      const GramRows& batch = batches[task / per_batch_];
      const int64_t index = task % per_batch_;
      std::byte* const place = start_ + offsets_[task];
      if (index >= std::ssize(strips)) return pack_tile(batch.rows, cols[index - seconds_], place);
      const GramStrip& strip = strips[index];
      compute == DType::kI16 ? pack_int16_columns(columns_of(batch.*strip.operand, strip.cols), place)
                             : transpose_tile(batch.*strip.operand, strip.cols, place);
    });
  }

  const std::byte* first(int64_t batch, int64_t strip) const { return start_ + offsets_[(batch * per_batch_) + strip]; }
  const std::byte* second(int64_t batch, int64_t col) const { return first(batch, seconds_ + col); }

 private:
  int64_t seconds_;  // A batch's second operands start at this index.
  int64_t per_batch_;
  std::vector<int64_t> offsets_;
  std::byte* start_;
};

}  // namespace

// A task takes one tile of a sum through all the batches, so the tile stays in its core's cache.
void add_upper_gram(std::span<const GramRows> all, DType compute, Matrix sum, Matrix mixed, Buffer& scratch) {
  std::vector<GramRows> batches(all.begin(), all.end());
  std::erase_if(batches, [](const GramRows& batch) { return batch.rows.size() == 0; });
  if (batches.empty()) return;
  if (const DeviceKernels* device = kernels_for(sum.data)) return add_on_device(*device, batches, sum, mixed);
  const std::vector<GramStrip> strips = strips_of(sum, mixed, kGramTile);
  const std::vector<Range> cols = cut(sum.cols, kGramTile);
  std::vector<std::pair<int64_t, int64_t>> tiles;
  for (int64_t strip = 0; strip < std::ssize(strips); ++strip) {
    for (int64_t col = strips[strip].first_needed / kGramTile; col < std::ssize(cols); ++col)
      tiles.emplace_back(strip, col);
  }
  std::optional<PackedStrips> packed;
  if (compute != DType::kF32) packed.emplace(batches, compute, strips, cols, scratch);
  parallel_tasks(std::ssize(tiles), [&](int64_t task) {
    const auto [index, col] = tiles[task];
    const GramStrip& strip = strips[index];
    const Matrix out = strip.sum.with_cols(cols[col]);
    for (int64_t batch = 0; batch < std::ssize(batches); ++batch) {
      const GramRows& own = batches[batch];
      if (packed && compute == DType::kI16) {
        multiply_int16(packed->first(batch, index), packed->second(batch, col), own.rows.rows,
                       index == col ? Int16Sum::kAddUpper : Int16Sum::kAdd, out);
      } else if (packed) {
        multiply_tile({TileShape::Form::kPackedSum, DType::kBf16, out.rows, own.rows.rows, out.cols, out.stride},
                      packed->first(batch, index), packed->second(batch, col), out.data);
      } else {
        add_tile_product(columns_of(own.*strip.operand, strip.cols), columns_of(own.rows, cols[col]), out);
      }
    }
  });
}

}  // namespace tare
