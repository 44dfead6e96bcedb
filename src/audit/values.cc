// Reads every code, scale and float of a checkpoint, and finds the values that cannot be right.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <ranges>

#include "audit/checks.h"
#include "audit/code_histogram.h"
#include "kernels/convert.h"
#include "kernels/rounding.h"

namespace tare {
namespace {

constexpr float kSmallestNormal = std::numeric_limits<float>::min();
constexpr double kImplausible = 1e5;   // No real weight is this large.
constexpr double kOverflowing = 1e15;  // A norm's sum of squares is then beyond F32.

// Returns a code as a signed integer, before its zero point is subtracted.
int integer_at(const QuantizedTensor& codes, int64_t index) {
  const Element& element = codes.format.element;
  const int64_t bit = index * element.storage_bits;
  const int sign = 1 << (element.bits - 1);
  return ((std::to_integer<int>(codes.codes.bytes()[bit / 8] >> (bit % 8)) & ((2 * sign) - 1)) ^ sign) - sign;
}

int zero_at(const QuantizedTensor& codes, int64_t row, int64_t col) {
  const Format& format = codes.format;
  if (!format.zero_point) return 0;
  const int64_t group = codes.groups.empty() ? col / format.block_cols(codes.cols) : codes.groups[col];
  return std::to_integer<int8_t>(codes.zeros.bytes()[(row * format.blocks_across(codes.cols)) + group]);
}

bool is_zero_at(const QuantizedTensor& codes, int64_t row, int64_t col) {
  const Element& element = codes.format.element;
  const int code = integer_at(codes, (row * codes.cols) + col);
  return element.integer ? code == zero_at(codes, row, col) : (code & ((1 << (element.bits - 1)) - 1)) == 0;
}

bool is_zero_block(const QuantizedTensor& codes, int64_t block) {
  const Format& format = codes.format;
  const int64_t across = format.blocks_across(codes.cols);
  const int64_t width = format.block_cols(codes.cols);
  const int64_t first_row = block / across * format.block_rows;
  const Range cols = codes.groups.empty() ? Range{block % across * width, width} : Range{0, codes.cols};
  for (int64_t row = first_row; row < std::min(codes.rows, first_row + format.block_rows); ++row) {
    for (int64_t col = cols.first; col < std::min(codes.cols, cols.end()); ++col) {
      if ((codes.groups.empty() || codes.groups[col] == block % across) && !is_zero_at(codes, row, col)) return false;
    }
  }
  return true;
}

bool has_e4m3_nan(std::span<const std::byte> codes) {
  uint8_t top = 0;
  for (const std::byte code : codes) top = std::max<uint8_t>(top, std::to_integer<uint8_t>(code) & 0x7F);
  return top == 0x7F;
}

struct Magnitudes {
  double peak = 0;
  bool mostly_large = false;
};

class LinearAudit {
 public:
  LinearAudit(const Checkpoint& checkpoint, bool has_source, WeightExtremes& extremes, Findings& findings)
      : checkpoint_(checkpoint), has_source_(has_source), extremes_(extremes), findings_(findings) {}

  void check(const PackedLinear& linear) {
    // Other writers of GGUF leave scales of either sign, and of zero, beside any codes.
    if (linear.decode_flat || linear.read_blocks) return check_decoded(linear);
    int64_t scale_count = 0;
    int64_t negative = 0;
    float top = linear.scheme.weights.block == 0 ? 1 : 0;
    for (const Range rows : linear.matrix.bands()) {
      linear.read_codes(rows, codes_, findings_.complain());
      if (codes_.format.element == kE4M3 && has_e4m3_nan(codes_.codes.bytes())) {
        findings_.error(linear.codes_tensor(), "it holds NaN");
      }
      if (rows.first == 0 && codes_.format.element.integer) check_convention(linear);
      if (codes_.format.block == 0) continue;
      widen_scales(codes_.format.scale, codes_.scales.bytes(), scales_);
      top = std::max(top, amax(as_rows(scales_.data(), 1, std::ssize(scales_))));
      scale_count += std::ssize(scales_);
      negative += std::ranges::count_if(scales_, [](float scale) { return scale < 0; });
      check_zero_scales(linear);
    }
    if (linear.scheme.weights.element.integer && negative > 0) check_signs(linear, negative, scale_count);
    check_magnitude(linear, top);
    check_lists(linear);
  }

  // AutoRound gives a block's scale the sign of its largest value, so that about half are negative in every linear.
  void finish() {
    if (2 * of_mixed_signs_.size() > checkpoint_.weights->packed().linears.size() &&
        checkpoint_.layout().traits().has_signed_scales) {
      return;
    }
    for (Finding& finding : of_mixed_signs_) findings_.add(std::move(finding));
  }

 private:
  // Its scales may be rounded themselves, even to below zero, so only the weights that they give are judged.
  void check_decoded(const PackedLinear& linear) {
    float top = 0;
    for (const Range rows : linear.matrix.bands()) {
      const float own = amax(linear.read_floats(rows, DType::kF32, decoded_));
      top = std::isfinite(own) && std::isfinite(top) ? std::max(top, own) : std::numeric_limits<float>::infinity();
    }
    if (top < kOverflowing) return extremes_.add_matrix(top, linear.matrix.cols);
    const StoredPart* scales = linear.part(Content::kScales);
    findings_.error(scales != nullptr ? scales->tensor : linear.codes_tensor(),
                    "it gives weights that are NaN, infinite or above 1e15");
  }

  // A block of zeros may have any scale.
  void check_zero_scales(const PackedLinear& linear) {
    const auto is_zero = [](float scale) { return std::abs(scale) < kSmallestNormal; };
    if (std::ranges::count_if(scales_, is_zero) == 0) return;
    for (int64_t block = 0; block < std::ssize(scales_); ++block) {
      if (!is_zero(scales_[block]) || is_zero_block(codes_, block)) continue;
      // GPUs flush a subnormal scale to zero, but it is right for weights that small, so it is only a suspicion.
      const TensorInfo& scales = linear.part(Content::kScales)->tensor;
      findings_.add({true, scales.file, scales.name,
                     fmt::format("it holds a scale of zero, although that block of {} has nonzero codes",
                                 located(linear.codes_tensor())),
                     scales_[block] != 0});
      return;
    }
  }

  void check_signs(const PackedLinear& linear, int64_t negative, int64_t count) {
    const TensorInfo& scales = linear.part(Content::kScales)->tensor;
    Finding finding{true, scales.file, scales.name, fmt::format("{} of its {} scales are negative", negative, count)};
    if (5 * negative > count && 5 * negative < 4 * count) {
      of_mixed_signs_.push_back(std::move(finding));
    } else {
      findings_.add(std::move(finding));
    }
  }

  // The source, if there is one, settles what statistics can only suggest.
  void check_convention(const PackedLinear& linear) {
    const int64_t rows = std::min(codes_.rows, 1 + (64 * kKiB / codes_.cols));
    CodeHistogram counts(codes_.format.element.bits);
    bool lowest_zero = false;
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t col = 0; col < codes_.cols; ++col) {
        const int zero = zero_at(codes_, row, col);
        counts.add(integer_at(codes_, (row * codes_.cols) + col) - zero);
        lowest_zero = lowest_zero || zero < -codes_.format.element.largest;
      }
    }
    const StoredPart* zeros = linear.part(Content::kZeros);
    const std::string config = file_name(checkpoint_.declarations[0].file);
    const TensorInfo& codes = linear.codes_tensor();
    if (!has_source_ && codes_.format.zero_point && zeros != nullptr && counts.is_off_by_one()) {
      findings_.suspect(zeros->tensor, fmt::format("with these zero points, read as {} says, {} is off centre by one "
                                                   "step, as under another convention; --against would tell",
                                                   config, located(codes)));
    } else if (!has_source_ && counts.is_wrapped()) {
      findings_.suspect(codes, fmt::format("read as {} says, its codes crowd at both ends of their range, as under "
                                           "another zero-point convention; --against would tell",
                                           config));
    } else if (lowest_zero && zeros != nullptr && zeros->less_one) {
      findings_.warning(zeros->tensor,
                        "a zero point of 0 is stored minus 1 and wraps around, and readers of this format differ in "
                        "how they decode that");
    }
  }

  // Scales alone overstate the weights, since a block of zeros may have any. This reads the linear again.
  Magnitudes measure(const PackedLinear& linear) {
    constexpr float kLarge = 1e3;
    Magnitudes sizes;
    int64_t large = 0;
    for (const Range rows : linear.matrix.bands()) {
      linear.read_codes(rows, codes_, findings_.complain());
      decode(codes_, static_cast<float>(linear.tensor_scale), DType::kF32, decoded_);
      const Matrix weights = decoded_.matrix(rows.count, linear.matrix.cols);
      for (const float weight : std::span(weights.data, weights.rows * weights.cols)) {
        sizes.peak = std::fmax(sizes.peak, std::abs(weight));
        large += std::abs(weight) > kLarge ? 1 : 0;
      }
    }
    sizes.mostly_large = 2 * large > linear.matrix.rows * linear.matrix.cols;
    return sizes;
  }

  void check_magnitude(const PackedLinear& linear, float top_scale) {
    const StoredPart* global = linear.part(Content::kTensorScale);
    const StoredPart* peak = linear.part(Content::kWeightPeak);
    const double bound = top_scale * linear.tensor_scale * linear.scheme.weights.element.largest;
    const bool suspect = bound > kImplausible || (peak != nullptr && bound > 2 * linear.weight_peak);
    const auto [top, mostly_large] = suspect && std::isfinite(bound) ? measure(linear) : Magnitudes{bound};
    const TensorInfo& scales = (global != nullptr ? global : linear.part(Content::kScales))->tensor;
    // A few outliers may be the model's own.
    const bool overflows = top > (mostly_large ? kImplausible : kOverflowing);
    if (!overflows) extremes_.add_matrix(top, linear.matrix.cols);
    // The weights of an expert that training never reached may have decayed to almost nothing.
    const bool vanishing =
        top > 0 && top < 1 / kOverflowing && linear.matrix.module.find(".experts.") == std::string::npos;
    if (!has_source_ && std::isfinite(bound) && top > kImplausible) {
      findings_.suspect(
          scales,
          fmt::format("it gives weights of up to {:.3g}, which is beyond F16: it may be stored as its reciprocal", top),
          overflows);
    } else if (!has_source_ && vanishing) {
      findings_.suspect(scales,
                        fmt::format("it gives weights of at most {:.3g}; --against would tell if that is right", top));
    }
    for (const auto& [content, scale] :
         {std::pair(Content::kTensorScale, linear.tensor_scale), {Content::kInputScale, linear.input_scale}}) {
      if (scale >= kSmallestNormal && scale <= 1 / kSmallestNormal) continue;
      findings_.error(linear.part(content)->tensor,
                      fmt::format("this scale is {:.3g}, too extreme for engines to take its reciprocal", scale));
    }
    // TensorRT-LLM brings W4A8's weights into E4M3 by this scale.
    if (peak != nullptr && std::isfinite(top) &&
        (top > 2 * linear.weight_peak || linear.weight_peak > kImplausible * std::max(top, 1.0))) {
      findings_.error(peak->tensor,
                      fmt::format("it is made for weights of up to {:.3g}, but {} gives {:.3g}", linear.weight_peak,
                                  located(linear.part(Content::kScales)->tensor), top));
    }
  }

  void check_lists(const PackedLinear& linear) {
    findings_.attempt([&] {
      for (const float factor : linear.read_scales().pre_quant_scale) {
        if (std::max(factor, 1 / factor) < kImplausible * kImplausible) continue;
        findings_.error(linear.part(Content::kPreScale)->tensor,
                        fmt::format("it multiplies an input by {:.3g}", factor));
        break;
      }
    });
    if (!linear.scheme.weights.shuffled && linear.is_shuffled(findings_.complain())) {
      findings_.error(linear.part(Content::kGroups)->tensor,
                      fmt::format("it reorders the groups, but {} does not say so, and engines then ignore it",
                                  file_name(checkpoint_.declarations[0].file)));
    }
    const StoredPart* shape = linear.part(Content::kShape);
    if (shape == nullptr || shape->tensor.dtype != DType::kI64) return;
    std::array<int64_t, 2> stored{};
    shape->read(0, std::as_writable_bytes(std::span(stored)));
    if (stored[0] == linear.matrix.rows && stored[1] == linear.matrix.cols) return;
    findings_.error(shape->tensor, fmt::format("it says [{}, {}], but {} holds [{}, {}]", stored[0], stored[1],
                                               located(linear.codes_tensor()), linear.matrix.rows, linear.matrix.cols));
  }

  const Checkpoint& checkpoint_;
  bool has_source_;
  WeightExtremes& extremes_;
  Findings& findings_;
  QuantizedTensor codes_;
  std::vector<float> scales_;
  Buffer decoded_;
  std::vector<Finding> of_mixed_signs_;
};

void check_floats(const TensorInfo& tensor, const WeightSource& source, Buffer& buffer, WeightExtremes& extremes,
                  Findings& findings) {
  float peak = 0;
  for (const Range part : cut(tensor.bytes(), 4 * kMiB)) {
    source.read_bytes(tensor.name, part.first, buffer.resize(part.count));
    const float own = amax({tensor.dtype, buffer.bytes().data(), 1, part.count / dtype_bytes(tensor.dtype)});
    if (!std::isfinite(own)) {
      // A lone infinity is how some models say that a limit is not set.
      if (element_count(tensor.shape) > 1 || std::isnan(own)) findings.error(tensor, "it holds NaN or infinite values");
      return;
    }
    peak = std::max(peak, own);
  }
  if (tensor.shape.size() == 1) extremes.add_vector(peak);
  if (tensor.shape.size() > 1) extremes.add_matrix(peak, tensor.shape.back());
}

}  // namespace

void audit_values(const Checkpoint& checkpoint, bool has_source, Findings& findings,
                  const ProgressSink& progress_sink) {
  const StoredWeights& weights = *checkpoint.weights;
  const PackedSet& packed = weights.packed();
  Progress progress(progress_sink, "checking", static_cast<double>(checkpoint.stored_bytes));
  WeightExtremes extremes;
  LinearAudit audit(checkpoint, has_source, extremes, findings);
  for (const auto& linear : packed.linears | std::views::values) {
    if (linear->readable) audit.check(*linear);
    progress.advance(static_cast<double>(linear->codes_tensor().bytes()));
  }
  audit.finish();
  Buffer buffer;
  for (const TensorInfo& tensor : weights.tensors()) {
    if (!is_plain_float(tensor.dtype) || packed.stands_for_codes(tensor.name)) continue;
    findings.attempt([&] { check_floats(tensor, weights, buffer, extremes, findings); });
    progress.advance(static_cast<double>(tensor.bytes()));
  }
  audit_static_scales(checkpoint, extremes, findings);
  progress.finish();
}

}  // namespace tare
