#include "layouts/gguf/writer.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/convert.h"
#include "layouts/gguf/blocks.h"
#include "layouts/gguf/pieces.h"

namespace tare {

void GgufWriter::write_constants() {
  for (const auto& [slot, bytes] : output_.constants) shards_.write(slot, 0, std::as_bytes(std::span(bytes)));
}

void GgufWriter::write_rows(const Place& place, Range rows, std::span<const std::byte> stored) {
  const GgufPiece& piece = *place.piece;
  const int64_t row_bytes = std::ssize(stored) / rows.count;
  const bool scales_blocks = piece.factor != 1 && place.type->block > 1;
  for (const PieceRun& run : runs_holding(piece, rows)) {
    if (run.is_in_order() && !piece.column_of && !piece.transposed && !scales_blocks) {
      shards_.write(place.slot, run.first * row_bytes,
                    stored.subspan(run.rows[0] * row_bytes, run.count() * row_bytes));
      continue;
    }
    // A row moves whole, or else a run of columns at a time.
    const int64_t step = piece.column_of ? place.type->bytes_of(piece.column_run) : row_bytes;
    std::byte* next = gathered_.resize((piece.transposed ? 2 : 1) * run.count() * row_bytes).data();
    for (const int64_t row : run.rows) {
      for (int64_t at = 0; at < row_bytes; at += step, next += step) {
        const int64_t from = piece.column_of ? place.type->bytes_of(piece.column_of(at / step * piece.column_run)) : 0;
        std::memcpy(next, &stored[(row * row_bytes) + from], step);
      }
    }
    if (scales_blocks) scale_blocks(*place.type, piece.factor, gathered_.bytes());
    if (piece.transposed) {
      expect(run.count() == piece.rows);
      transpose(gathered_.bytes().data(), piece.rows, row_bytes / place.type->bytes, place.type->bytes, next);
    }
    shards_.write(place.slot, run.first * row_bytes, gathered_.bytes().last(run.count() * row_bytes));
  }
}

void GgufWriter::write_codes(const LayerResult::Band& band) {
  const QuantizedTensor& codes = *band.codes;
  const std::vector<Place>& places = output_.places.at(band.matrix->weight_name());
  const GgmlType& type = *places[0].type;
  pack_blocks(type, codes, stored_.resize(type.bytes_of(codes.rows * codes.cols)).data());
  const auto scale = static_cast<float>(codes.tensor_scale);
  for (const Place& place : places) {
    write_rows(place, {band.first_row, codes.rows}, stored_.bytes());
    if (band.first_row == 0 && !place.scale_slot.empty())
      shards_.write(place.scale_slot, 0, std::as_bytes(std::span(&scale, 1)));
  }
}

void GgufWriter::write_floats(const Place& place, const TensorInfo& tensor, int64_t first_row, FloatRows values) {
  if (const GgufPiece& piece = *place.piece; piece.to_stored || piece.factor != 1) {
    const auto change = [&](float value) { return (piece.to_stored ? piece.to_stored(value) : value) * piece.factor; };
    const Matrix wide = wide_.matrix(values.rows, values.cols);
    widen_into(values, wide);
    std::transform(wide.data, wide.data + values.size(), wide.data, change);
    values = as_rows(wide.data, wide.rows, wide.cols);
    if (!std::isfinite(amax(values))) refuse_non_finite(tensor);
  }
  const DType dtype = float_type_of(*place.type).value_or(DType::kF32);
  write_rows(place, {first_row, values.rows}, convert(values, dtype, stored_).bytes());
}

void GgufWriter::take_floats(const LayerResult::Bytes& part) {
  const TensorInfo& tensor = *part.tensor;
  const MatrixSpec& matrix = output_.matrices.at(tensor.name);
  const std::vector<Place>& places = output_.places.at(tensor.name);
  // A transpose needs all the rows, or all of an expert's.
  const bool needs_all =
      matrix.transposed || std::ranges::any_of(places, [](const Place& own) { return own.piece->transposed; });
  const int64_t element = dtype_bytes(tensor.dtype);
  const int64_t row_bytes = matrix.cols * element;
  const int64_t unit = (needs_all ? matrix.expert_rows() : 1) * row_bytes;
  int64_t offset = part.offset - std::ssize(waiting_);
  const auto write_whole = [&](std::span<const std::byte> bytes) {
    for (const Range some : cut(std::ssize(bytes), needs_all ? unit : std::ssize(bytes))) {
      FloatRows rows{tensor.dtype, &bytes[some.first], some.count / row_bytes, matrix.cols};
      if (matrix.transposed) {
        transpose(rows.data, rows.cols, rows.rows, element, upright_.resize(some.count).data());
        rows.data = upright_.bytes().data();
      }
      for (const Place& place : places) write_floats(place, tensor, offset / row_bytes, rows);
      offset += some.count;
    }
  };
  std::span<const std::byte> rest = part.bytes;
  if (!waiting_.empty()) {
    const std::span<const std::byte> first = rest.first(std::min(std::ssize(rest), unit - std::ssize(waiting_)));
    append(waiting_, first);
    if (std::ssize(waiting_) < unit) return;
    write_whole(waiting_);
    rest = rest.subspan(first.size());
  }
  const int64_t whole = std::ssize(rest) / unit * unit;
  write_whole(rest.first(whole));
  waiting_.assign(rest.begin() + whole, rest.end());
}

void GgufWriter::write(const LayerResult& result) {
  for (const LayerResult::Band& band : result.weights) write_codes(band);
  for (const LayerResult::Bytes& part : result.kept) take_floats(part);
}

}  // namespace tare
