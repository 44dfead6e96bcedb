#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "formats/weight_view.h"
#include "pipeline/quantize/observations.h"

namespace tare {

// The tensors that any step may change, whether they are quantized or not.
std::unordered_set<std::string> transformed_tensors(const Plan& plan, const Inventory& inventory);

// A branch's weights after its inputs have been evened out. It computes the same function as the source does.
class SmoothedBranch final : public WeightView {
 public:
  SmoothedBranch(const Plan& plan, const Inventory& parts, const WeightSource& source, Observations& observations);

  // In F32 if smoothing changes the matrix. What a stored factor takes is not done here.
  FloatRows read_rows(const MatrixSpec& matrix, Range rows, Buffer& buffer) const override;
  // With that too: as they are to be rounded.
  FloatRows read_scaled_rows(const MatrixSpec& matrix, Range rows, Buffer& buffer) const;

  // What each channel is now divided by, before it is rounded; empty for none.
  std::span<const float> input_divisors(const Site& site) const;
  std::span<const float> value_divisors(const CacheSpec& cache) const;
  // The factors that the site has to store, since nothing has absorbed them; empty for none.
  std::vector<float> pre_scale(const Site& site) const;

 private:
  using Factors = std::shared_ptr<const std::vector<float>>;

  std::vector<float> choose(const std::vector<const Site*>& readers, const Absorber* absorber,
                            Observations& observations);
  void fold_into_norm(const Absorber& norm, std::vector<float>& divisors);
  void fold_into_rows(const Absorber& rows, const std::vector<float>& divisors);
  void scale_inputs(const std::vector<const Site*>& readers, std::vector<float> divisors);
  FloatRows read(const MatrixSpec& matrix, Range rows, const Factors* columns, Buffer& buffer) const;

  const Plan& plan_;
  std::unordered_map<std::string, Factors> columns_;          // By module.
  std::unordered_map<std::string, std::vector<float>> rows_;  // By module: factors for the rows of one expert.
  std::unordered_map<std::string, std::vector<float>> cached_values_;
  std::unordered_set<std::string> unabsorbed_;
  mutable Buffer stored_;
};

}  // namespace tare
