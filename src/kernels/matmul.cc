#include "kernels/matmul.h"

#include <oneapi/dnnl/dnnl.hpp>

#include "base/error.h"
#include "base/threads.h"
#include "kernels/int16_product.h"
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
bool has_fast_int16() { return has_isa(dnnl::cpu_isa::avx2) && !has_isa(dnnl::cpu_isa::avx512_core); }

PackedMatrix::PackedMatrix(FloatRows weights, DType compute, Arena& arena) : compute_(compute), inputs_(weights.cols) {
  append(weights, arena);
}

void PackedMatrix::append(FloatRows weights, Arena& arena) {
  expect(weights.dtype == operand_type(compute_) && weights.cols == inputs_ && can_grow());
  const bool in_int16 = compute_ == DType::kI16;
  const std::vector<Range> parts = cut(weights.rows, kPanelOutputs);
  const size_t first = panels_.size();
  for (const Range part : parts) {
    panels_.push_back(arena
                          .take(in_int16 ? int16_operand_bytes(inputs_, part.count)
                                         : packed_tile_bytes(compute_, inputs_, part.count))
                          .data());
  }
  parallel_tasks(std::ssize(parts), [&](int64_t i) {
    const FloatRows part = weights.with_rows(parts[i]);
    in_int16 ? pack_int16_rows(as_matrix(part), panels_[first + i]) : pack_tile(part, panels_[first + i]);
  });
  outputs_ += weights.rows;
}

void PackedMatrix::multiply_in_int16(ConstMatrix in, Matrix out) const {
  thread_local Buffer memory;
  std::byte* const packed = memory.resize(int16_operand_bytes(inputs_, in.rows)).data();
  parallel_for(in.rows, kInt16PanelLines, [&](int64_t begin, int64_t end) {
    pack_int16_rows(in.with_rows({begin, end - begin}), packed + int16_operand_bytes(inputs_, begin));
  });
  const std::vector<Range> rows = cut(in.rows, kTileRows / 2);
  const std::vector<Range> cols = cut(outputs_, kPanelOutputs);
  parallel_tasks(std::ssize(rows) * std::ssize(cols), [&](int64_t task) {
    const Range some = rows[task % rows.size()];
    const size_t col = task / rows.size();
    multiply_int16(packed + int16_operand_bytes(inputs_, some.first), panels_[col], inputs_, Int16Sum::kReplace,
                   out.with_rows(some).with_cols(cols[col]));
  });
}

void PackedMatrix::multiply(FloatRows in, Matrix out) const {
  expect(in.dtype == operand_type(compute_) && in.cols == inputs_ && out.cols == outputs_ && in.rows == out.rows);
  if (in.rows == 0) return;
  if (compute_ == DType::kI16) return multiply_in_int16(as_matrix(in), out);
  const std::vector<Range> rows = cut(in.rows, kTileRows);
  const std::vector<Range> cols = cut(outputs_, kPanelOutputs);
  parallel_tasks(std::ssize(rows) * std::ssize(cols), [&](int64_t task) {
    const Range some = rows[task % rows.size()];
    const size_t col = task / rows.size();
    multiply_tile({TileShape::Form::kPacked, compute_, some.count, inputs_, cols[col].count, out.stride},
                  in.with_rows(some).data, panels_[col], out.row(some.first) + cols[col].first);
  });
}

}  // namespace tare
