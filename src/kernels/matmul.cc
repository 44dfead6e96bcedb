#include "kernels/matmul.h"

#include <oneapi/dnnl/dnnl.hpp>

#include <array>

#include "base/error.h"
#include "base/threads.h"
#include "kernels/tile_product.h"

namespace tare {

namespace {

bool has_isa([[maybe_unused]] dnnl::cpu_isa isa) {
#ifdef __x86_64__
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & static_cast<unsigned>(isa)) ==
         static_cast<unsigned>(isa);
#else
  return false;
#endif
}

}  // namespace

bool has_fast_bf16() { return has_isa(dnnl::cpu_isa::avx512_core_bf16); }
bool has_amx() { return has_isa(dnnl::cpu_isa::avx512_core_amx); }

PackedMatrix::PackedMatrix(FloatRows weights, Arena& arena) : dtype_(weights.dtype), inputs_(weights.cols) {
  expect(dtype_ == DType::kBf16 || dtype_ == DType::kF32);
  append(weights, arena);
}

void PackedMatrix::append(FloatRows weights, Arena& arena) {
  expect(weights.dtype == dtype_ && weights.cols == inputs_ && can_grow());
  const std::vector<Range> parts = cut(weights.rows, kPanelOutputs);
  const size_t first = panels_.size();
  for (const Range part : parts) panels_.push_back(arena.take(packed_tile_bytes(dtype_, inputs_, part.count)).data());
  parallel_tasks(std::ssize(parts), [&](int64_t i) { pack_tile(weights.with_rows(parts[i]), panels_[first + i]); });
  outputs_ += weights.rows;
}

void PackedMatrix::multiply(FloatRows in, Matrix out) const {
  expect(in.dtype == dtype_ && in.cols == inputs_ && out.cols == outputs_ && in.rows == out.rows);
  if (in.rows == 0) return;
  const std::vector<Range> rows = cut(in.rows, kTileRows);
  const std::vector<Range> cols = cut(outputs_, kPanelOutputs);
  parallel_tasks(std::ssize(rows) * std::ssize(cols), [&](int64_t task) {
    const Range some = rows[task % rows.size()];
    const size_t col = task / rows.size();
    multiply_tile({TileShape::Form::kPacked, dtype_, some.count, inputs_, cols[col].count, out.stride},
                  in.with_rows(some).data, panels_[col], out.row(some.first) + cols[col].first);
  });
}

}  // namespace tare
