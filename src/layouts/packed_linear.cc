#include "layouts/packed_linear.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <mutex>

#include "kernels/columns.h"
#include "kernels/convert.h"
#include "kernels/rounding.h"

namespace tare {

struct ReadingMemory {
  // The rows of a transposed grid are not contiguous, so the whole grid is kept while its bands are read.
  struct Untransposed {
    std::string tensor;
    int64_t expert = 0;
    Buffer words;
  };

  std::recursive_mutex mutex;                // Several threads may read, and read_floats calls read_codes.
  std::array<Untransposed, 4> untransposed;  // By Content.
  Buffer stored;
  Buffer spare;
  Buffer floats;
  std::vector<float> scales;
  QuantizedTensor codes;
};

namespace {

bool holds_exponents(DType dtype) { return dtype == DType::kU8 || dtype == DType::kF8E8M0; }

DType scale_type(DType stored) { return holds_exponents(stored) ? DType::kF8E8M0 : stored; }

bool takes_type(const Part& wanted, DType stored) {
  const DType dtype = wanted.tensor.dtype;
  if (wanted.content == Content::kShape) return stored == DType::kI64 || stored == DType::kI32;
  if (wanted.content == Content::kScales && holds_exponents(stored)) {
    return holds_exponents(dtype) || wanted.may_be_e8m0;
  }
  return stored == dtype || (is_plain_float(stored) && is_plain_float(dtype));
}

// Writers differ in the number of axes of size 1 that they give scales.
bool takes_shape(const Part& wanted, Shape stored) {
  Shape shape = wanted.tensor.shape;
  if (wanted.content != Content::kCodes && shape.size() != stored.size()) {
    std::erase(shape, 1);
    std::erase(stored, 1);
  }
  return shape == stored;
}

void read_grid(const PackedLinear& linear, const StoredPart& part, Range rows, int held_bits,
               std::span<std::byte> held) {
  const MatrixSpec& matrix = linear.matrix;
  const Format& format = linear.scheme.weights;
  const int64_t expert = rows.first / matrix.expert_rows();
  const Grid whole = grid_of(part, format, matrix.expert_rows(), matrix.cols);
  const Grid band = grid_of(part, format, rows.count, matrix.cols);
  const int64_t first = grid_of(part, format, rows.first % matrix.expert_rows(), matrix.cols).bytes();
  expect(first + band.bytes() <= whole.bytes());
  ReadingMemory& memory = *linear.memory;
  if (part.packing.transposed) {
    ReadingMemory::Untransposed& untransposed = memory.untransposed.at(static_cast<size_t>(part.content));
    if (untransposed.tensor != part.tensor.name || untransposed.expert != expert) {
      untransposed.tensor.clear();
      part.read(expert * whole.bytes(), memory.stored.resize(whole.bytes()));
      transpose(memory.stored.bytes().data(), whole.word_cols, whole.word_rows, whole.word_bytes,
                untransposed.words.resize(whole.bytes()).data());
      untransposed.tensor = part.tensor.name;
      untransposed.expert = expert;
    }
    unpack(&untransposed.words.bytes()[first], part.packing, band, held_bits, held);
  } else if (is_stored_as_held(part.packing, band, held_bits)) {
    part.read((expert * whole.bytes()) + first, held);
  } else {
    part.read((expert * whole.bytes()) + first, memory.stored.resize(band.bytes()));
    unpack(memory.stored.bytes().data(), part.packing, band, held_bits, held);
  }
}

// Unpacking extends each code's sign, but in memory a code has zeros above its own bits.
void clear_spare_bits(QuantizedTensor& codes) {
  const Element& element = codes.format.element;
  if (element.bits == element.storage_bits) return;
  const auto mask = static_cast<std::byte>(((1 << element.bits) - 1) * (element.in_nibbles() ? 0x11 : 1));
  for (std::byte& byte : codes.codes.bytes()) byte &= mask;
}

// A GPU's E4M3 block scales have no sign bit. AutoRound gives integers negative scales on purpose.
void check_scales(const StoredPart& part, const QuantizedTensor& codes, std::vector<float>& values,
                  const Complain& complain) {
  widen_scales(codes.format.scale, codes.scales.bytes(), values);
  const bool negative =
      !codes.format.element.integer && std::ranges::any_of(values, [](float value) { return std::signbit(value); });
  if (!negative && std::isfinite(amax(as_rows(values.data(), 1, std::ssize(values))))) return;
  complain(part.problem("it holds a scale that is NaN, infinite or negative"));
}

void read_zeros(const PackedLinear& linear, const StoredPart& part, Range rows, QuantizedTensor& codes,
                const Complain& complain) {
  const std::span<std::byte> zeros =
      (codes.format.zero_point ? codes.zeros : linear.memory->spare).resize(codes.block_count());
  read_grid(linear, part, rows, 8, zeros);
  if (codes.format.zero_point) return;
  const auto odd = std::ranges::find_if(zeros, [](std::byte zero) { return zero != std::byte{0}; });
  if (odd == zeros.end()) return;
  const int stored = (std::to_integer<int>(*odd) + part.packing.offset) & ((1 << part.packing.bits) - 1);
  complain(
      part.problem(fmt::format("it stores a zero point as {}, but the config's symmetric scheme and format imply {}",
                               stored, part.packing.offset)));
}

void read_scaled_zeros(const PackedLinear& linear, const StoredPart& part, Range rows, QuantizedTensor& codes) {
  const std::span<std::byte> stored = linear.memory->spare.resize(codes.block_count() * dtype_bytes(part.tensor.dtype));
  read_grid(linear, part, rows, dtype_bits(part.tensor.dtype), stored);
  std::vector<float> products;
  widen_scales(part.tensor.dtype, stored, products);
  for (size_t i = 0; i < products.size(); ++i) {
    const float zero = -products[i] / linear.memory->scales[i];
    codes.zeros.bytes()[i] = static_cast<std::byte>((std::abs(zero) < 64 ? std::lround(zero) : 0) - 8);
  }
}

void read_groups(const StoredPart& part, QuantizedTensor& codes, const Complain& complain) {
  codes.groups.resize(codes.cols);
  part.read(0, std::as_writable_bytes(std::span(codes.groups)));
  bool consecutive = true;
  for (int64_t col = 0; col < codes.cols; ++col) {
    const int64_t group = codes.groups[col];
    if (group < 0 || group >= codes.format.blocks_across(codes.cols)) {
      complain(part.problem(fmt::format("it puts input {} in group {}, which has no scale", col, group)));
      consecutive = true;
      break;
    }
    consecutive = consecutive && group == col / codes.format.block_cols(codes.cols);
  }
  if (consecutive) codes.groups.clear();
}

// Gives the linear the value of a part that is a single number.
void read_number(const StoredPart& part, PackedLinear& linear, const Complain& complain) {
  if (part.content == Content::kInputZero && linear.scheme.inputs) {
    std::byte zero{};
    part.read(0, {&zero, 1});
    linear.scheme.inputs->fixed_zero = (std::to_integer<int>(zero) ^ 0x80) - 0x80;
  }
  if (!is_scalar(part.content)) return;
  const double value = read_scalar(part, complain);
  if (part.content == Content::kTensorScale) linear.tensor_scale = value;
  if (part.content == Content::kInputScale) linear.input_scale = value;
  if (part.content == Content::kWeightPeak) linear.weight_peak = static_cast<float>(value * kE4M3.largest);
}

}  // namespace

std::shared_ptr<ReadingMemory> make_reading_memory() { return std::make_shared<ReadingMemory>(); }

std::vector<float> StoredPart::values(Range elements) const {
  std::vector<std::byte> bytes(elements.count * dtype_bytes(tensor.dtype));
  read(elements.first * dtype_bytes(tensor.dtype), bytes);
  std::vector<float> wide;
  widen_scales(scale_type(tensor.dtype), bytes, wide);
  return wide;
}

double read_scalar(const StoredPart& part, const Complain& complain) {
  const float value = part.values()[0];
  if (std::isfinite(value) && value > 0) return part.reciprocal ? 1.0 / value : value;
  complain(part.problem(fmt::format("it is {}, but a scale must be finite and positive", value)));
  return 1;
}

void PackedLinear::claim(const std::vector<Part>& wanted, TensorSet& tensors, const Complain& complain) {
  for (const Part& part : wanted) {
    const TensorInfo& expected = part.tensor;
    if (tensors.find(expected.name) == nullptr) {
      if (part.optional) continue;
      readable = readable && part.content == Content::kInputScale;
      complain({.file = parts.empty() ? tensors.folder().native() : codes_tensor().file,
                .place = expected.name,
                .cause = fmt::format("this {} is missing",
                                     is_scalar(part.content) || part.content == Content::kScales ? "scale" : "tensor"),
                .remedy = kExportAgain});
      continue;
    }
    auto [tensor, read] = tensors.take(expected.name);
    StoredPart& stored = parts.emplace_back(part, std::move(read));
    stored.tensor = std::move(tensor);
    const DType dtype = stored.tensor.dtype;
    if (!takes_type(part, dtype) || !takes_shape(part, stored.tensor.shape)) {
      readable = false;
      complain(stored.problem(fmt::format("it is {} {}, but engines expect {} {}", dtype_name(dtype),
                                          format_shape(stored.tensor.shape), dtype_name(expected.dtype),
                                          format_shape(expected.shape))));
      continue;
    }
    const bool has_blocks = scheme.weights.block != 0;
    if (part.content == (has_blocks ? Content::kScales : Content::kTensorScale)) {
      scheme.weights.scale = scale_type(dtype);
    }
    if (tensors.has_data()) read_number(stored, *this, complain);
  }
}

const StoredPart* PackedLinear::part(Content content) const {
  const auto found = std::ranges::find(parts, content, &Part::content);
  return found != parts.end() ? &*found : nullptr;
}

void PackedLinear::read_codes(Range rows, QuantizedTensor& codes, const Complain& complain) const {
  expect(readable && !decode_flat);
  const std::scoped_lock lock(memory->mutex);
  if (read_blocks) return read_blocks(rows, codes);
  const Format& format = scheme.weights;
  codes.reshape(format, rows.count, matrix.cols);
  codes.tensor_scale = tensor_scale;
  read_grid(*this, parts[0], rows, format.element.storage_bits, codes.codes.bytes());
  clear_spare_bits(codes);
  if (const StoredPart* scales = part(Content::kScales)) {
    read_grid(*this, *scales, rows, dtype_bits(format.scale), codes.scales.bytes());
    check_scales(*scales, codes, memory->scales, complain);
  }
  if (const StoredPart* zeros = part(Content::kZeros)) read_zeros(*this, *zeros, rows, codes, complain);
  if (const StoredPart* zeros = part(Content::kScaledZeros)) read_scaled_zeros(*this, *zeros, rows, codes);
  if (const StoredPart* groups = part(Content::kGroups)) read_groups(*groups, codes, complain);
}

bool PackedLinear::is_shuffled(const Complain& complain) const {
  QuantizedTensor codes{.format = scheme.weights, .cols = matrix.cols};
  if (const StoredPart* groups = part(Content::kGroups)) read_groups(*groups, codes, complain);
  return !codes.groups.empty();
}

LinearScales PackedLinear::read_scales() const {
  LinearScales scales{.input = input_scale, .weight_peak = weight_peak};
  const StoredPart* stored = part(Content::kPreScale);
  if (stored == nullptr) return scales;
  scales.pre_quant_scale = stored->values();
  for (float& factor : scales.pre_quant_scale) {
    if (!std::isfinite(factor) || factor <= 0) {
      throw Error(stored->problem(fmt::format("it holds {}, but a scale must be finite and positive", factor)));
    }
    if (stored->reciprocal) factor = 1 / factor;
  }
  return scales;
}

FloatRows PackedLinear::read_floats(Range rows, DType dtype, Buffer& buffer) const {
  expect(readable);
  const std::scoped_lock lock(memory->mutex);
  if (!decode_flat) read_codes(rows, memory->codes);
  const auto multiplier = static_cast<float>(tensor_scale);
  const bool pre_scaled = part(Content::kPreScale) != nullptr;
  if (!pre_scaled && runs_from_codes()) return decode(memory->codes, multiplier, dtype, buffer);
  Buffer& wide = dtype == DType::kF32 ? buffer : memory->floats;
  if (!decode_flat) decode(memory->codes, multiplier, DType::kF32, wide);
  const Matrix values = wide.matrix(rows.count, matrix.cols);
  if (decode_flat) decode_flat(rows, values);
  if (pre_scaled) scale_columns(values, read_scales().pre_quant_scale, values);
  for (const Step& fold : folds) fold(rows, values);
  return convert(values, dtype, buffer);
}

int64_t PackedLinear::reading_memory() const {
  int64_t bytes = 0;
  for (const StoredPart& stored : parts) {
    if (stored.packing.transposed) bytes += 2 * stored.tensor.bytes() / std::max<int64_t>(matrix.stacked, 1);
  }
  return bytes;
}

}  // namespace tare
