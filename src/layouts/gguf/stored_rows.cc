#include "layouts/gguf/stored_rows.h"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "base/threads.h"
#include "formats/ggml.h"
#include "kernels/convert.h"
#include "kernels/rounding.h"
#include "layouts/gguf/blocks.h"

namespace tare {
namespace {

void read_stored(const StoredPiece& piece, int64_t first_value, std::span<std::byte> bytes) {
  const int64_t start = piece.offset + piece.type->bytes_of(first_value);
  parallel_for(std::ssize(bytes), kMiB / 8,
               [&](int64_t begin, int64_t end) { piece.file->read(start + begin, bytes.subspan(begin, end - begin)); });
}

// Whether the pieces differ from the tensor only in the order of its rows.
bool only_rows_move(const std::vector<StoredPiece>& pieces) {
  return std::ranges::all_of(pieces, [&](const StoredPiece& piece) {
    return can_hold_codes(*piece.form) && !piece.form->column_of && piece.form->factor == 1 &&
           piece.type == pieces[0].type && piece.scale == pieces[0].scale;
  });
}

// Of several pieces that hold a row, the first counts, so it is read last.
void gather_stored(const StoredRows& stored, Range rows, std::byte* out) {
  const int64_t cols = stored.matrix.cols;
  const int64_t row_bytes = stored.pieces[0].type->bytes_of(cols);
  Buffer buffer;
  for (const StoredPiece& piece : stored.pieces | std::views::reverse) {
    for (const PieceRun& run : runs_holding(*piece.form, rows)) {
      const int64_t bytes = run.count() * row_bytes;
      const bool is_in_order = run.is_in_order();
      read_stored(piece, run.first * cols,
                  is_in_order ? std::span(out + (run.rows[0] * row_bytes), bytes) : buffer.resize(bytes));
      for (int64_t i = 0; i < run.count() && !is_in_order; ++i)
        std::memcpy(out + (run.rows[i] * row_bytes), &buffer.bytes()[i * row_bytes], row_bytes);
    }
  }
}

// Returns consecutive values of a piece, in `memory`.
float* decode_values(const StoredPiece& piece, Range values, Buffer& memory) {
  Buffer bytes;
  read_stored(piece, values.first, bytes.resize(piece.type->bytes_of(values.count)));
  const Matrix out = memory.matrix(1, values.count);
  if (const std::optional<DType> dtype = float_type_of(*piece.type)) {
    widen_into({*dtype, bytes.bytes().data(), 1, values.count}, out);
  } else {
    QuantizedTensor codes;
    codes.reshape(find_ggml_scheme(piece.type->name)->weights, 1, values.count);
    unpack_blocks(*piece.type, bytes.bytes().data(), codes);
    decode(codes, 1, DType::kF32, memory);
  }
  return out.data;
}

void scatter_values(const StoredPiece& piece, const PieceRun& run, Matrix out) {
  const GgufPiece& form = *piece.form;
  const int64_t cols = out.cols;
  Buffer memory;
  const float* values = decode_values(
      piece, form.transposed ? Range{0, form.rows * cols} : Range{run.first * cols, run.count() * cols}, memory);
  std::vector<int64_t> columns(cols);
  for (int64_t col = 0; col < cols; ++col) columns[col] = form.column_of ? form.column_of(col) : col;
  for (int64_t i = 0; i < run.count(); ++i) {
    float* row = out.row(run.rows[i]);
    for (int64_t col = 0; col < cols; ++col) {
      const float value = values[form.transposed ? (col * form.rows) + run.first + i : (i * cols) + col] * piece.scale;
      row[columns[col]] = form.from_stored ? form.from_stored(value) : value;
    }
  }
}

}  // namespace

int64_t StoredRows::stored_bytes() const {
  int64_t bytes = 0;
  for (const StoredPiece& piece : pieces) bytes += piece.type->bytes_of(piece.form->rows * matrix.cols);
  return bytes;
}

bool StoredRows::has_codes() const { return pieces[0].type->block > 1 && only_rows_move(pieces); }

void StoredRows::read_codes(Range rows, QuantizedTensor& codes) const {
  const GgmlType& type = *pieces[0].type;
  thread_local Buffer blocks;
  std::byte* bytes = blocks.resize(type.bytes_of(rows.count * matrix.cols)).data();
  gather_stored(*this, rows, bytes);
  codes.reshape(find_ggml_scheme(type.name)->weights, rows.count, matrix.cols);
  codes.tensor_scale = pieces[0].scale;
  unpack_blocks(type, bytes, codes);
}

DType StoredRows::float_type() const {
  return only_rows_move(pieces) && pieces[0].scale == 1 ? float_type_of(*pieces[0].type).value_or(DType::kF32)
                                                        : DType::kF32;
}

void StoredRows::read_floats(Range rows, std::byte* out) const {
  if (pieces[0].type->block == 1 && only_rows_move(pieces) && pieces[0].scale == 1)
    return gather_stored(*this, rows, out);
  for (const StoredPiece& piece : pieces | std::views::reverse) {
    for (const PieceRun& run : runs_holding(*piece.form, rows))
      scatter_values(piece, run, {reinterpret_cast<float*>(out), rows.count, matrix.cols});
  }
}

}  // namespace tare
