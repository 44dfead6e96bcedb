// Applies smoothing: each input channel is divided by a factor, and the weights that read it are multiplied by that
// factor. methods/smoothing.h chooses the divisors and cites the methods.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "formats/weight_view.h"
#include "model/inventory.h"
#include "transforms/basis.h"

namespace tare {

// A model with some of its inputs smoothed. It computes the same function as its source.
class SmoothedWeights final : public WeightView {
 public:
  // The output stores its floats as `float_type`.
  SmoothedWeights(const WeightSource& source, DType float_type) : WeightView(source), float_type_(float_type) {}

  // Folds the division into the norm or linear that makes the input. `readers` are all the sites that read that input.
  void fold(const std::vector<const Site*>& readers, std::vector<float> divisors);
  // Leaves the division to a pre_quant_scale, which the site stores and the engine applies.
  void pre_scale(const Site& site, std::vector<float> divisors);

  // Reads weights to run as floats, so it leaves out what a pre_quant_scale would undo. Changed rows are F32.
  FloatRows read_rows(const MatrixSpec& matrix, Range rows, Buffer& buffer) const override;
  // Reads weights to round, with all of their smoothing.
  FloatRows read_scaled_rows(const MatrixSpec& matrix, Range rows, Buffer& buffer) const;

  // Each of these returns one number per channel, or nothing if it does not apply.
  std::span<const float> input_divisors(const Site& site) const;
  std::span<const float> value_divisors(const CacheSpec& cache) const;
  std::vector<float> pre_quant_scale(const Site& site) const;
  // Adds the smoothing to the basis that a matrix has in the source of this view.
  LinearBasis smoothed(const MatrixSpec& matrix, LinearBasis basis) const;

 private:
  using Factors = std::shared_ptr<const std::vector<float>>;

  void fold_into_norm(const Absorber& norm, std::vector<float>& divisors);
  void fold_into_rows(const Absorber& rows, const std::vector<float>& divisors);
  void scale_inputs(const std::vector<const Site*>& readers, std::vector<float> divisors);
  FloatRows read(const MatrixSpec& matrix, Range rows, const Factors* columns, Buffer& buffer) const;

  DType float_type_;
  // The keys are modules. All experts of a stack share the factors for one expert's rows.
  std::unordered_map<std::string, Factors> columns_;
  std::unordered_map<std::string, std::vector<float>> rows_;
  std::unordered_map<std::string, std::vector<float>> cached_values_;
  std::unordered_set<std::string> pre_scaled_;
};

}  // namespace tare
