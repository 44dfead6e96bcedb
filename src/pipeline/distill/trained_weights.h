// A quantized model whose block scales and norm gains are being trained by Adam (Kingma and Ba 2014, arXiv:1412.6980).
// Its codes stay as they are, and readers get each value rounded to the type that stores it.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/layer_result.h"
#include "formats/weight_view.h"
#include "model/tape.h"
#include "pipeline/output/output.h"

namespace tare {

// Counts the values that are trained in these parts, by the name of their gain or of their weight.
std::map<std::string, int64_t> trained_counts(const PlannedOutput& planned, const Inventory& parts);

class TrainedWeights final : public WeightView {
 public:
  // Each value has a stretch, which is the share by which it has grown, and Adam's two moments. They lie in a file, so
  // that memory does not follow the size of the model.
  static constexpr int64_t kBytesPerValue = 12;

  // `solved` is the planned output before training.
  TrainedWeights(const PlannedOutput& planned, const WeightSource& solved, const Path& scratch);

  const Scheme* scheme_of(const MatrixSpec& matrix) const override { return source().scheme_of(matrix); }
  void read_codes(const MatrixSpec& matrix, Range rows, QuantizedTensor& codes, Buffer& scratch) const override;
  std::optional<CacheRounding> cache_rounding(const CacheSpec& cache) const override {
    return source().cache_rounding(cache);
  }

  Gradients zeros_for(const Inventory& parts) const;
  // `rate` is a share of a value, for a format of four bits.
  void descend(const Gradients& gradients, double rate);
  void end_step() { ++steps_; }
  int64_t steps() const { return steps_; }

  int64_t bytes() const { return state_.size(); }
  void save(const Path& file) const;
  // It changes nothing if the file is missing or damaged.
  void restore(const Path& file);

  // Passes on every tensor that has trained values.
  void write(const ResultSink& sink) const;

 private:
  struct Entry {
    int64_t offset;  // The file has its stretches here, and then each of the moments.
    int64_t count;
    double pace;  // It multiplies the rate.
    std::optional<float> gain_offset;
  };

  void add(const Inventory& parts, double gain_pace, int64_t& end);
  std::vector<float> read_state(const Entry& entry, Range values) const;
  void refresh_gain(const std::string& name, const Entry& entry);

  const PlannedOutput& planned_;
  std::map<std::string, Entry> entries_;
  File state_;
  int64_t steps_ = 0;
};

}  // namespace tare
