// Loads a model's weights on demand.
#pragma once

#include <map>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "formats/weight_source.h"
#include "model/linear.h"

namespace tare {

// Reads a gain or a bias, of any type of float, as F32.
std::vector<float> read_vector(const WeightSource& source, const std::string& name);
// Reads some rows of a table of integers, one after another. Each must be below the limit.
std::vector<int64_t> look_up_indices(const WeightSource& source, const std::string& name, std::span<const int32_t> rows,
                                     int64_t limit);

// The part of a model that is in memory: each tensor is loaded when a block first asks for it, and stays until
// release(). Whoever drives the blocks thus decides between streaming and keeping the whole model. Several
// passes may ask for tensors at once.
class Weights {
 public:
  // See LinearMemory::compact.
  Weights(const WeightSource& source, DType compute, bool compact = false) : source_(source), compute_(compute) {
    memory_.compact = compact;
  }

  const WeightSource& source() const { return source_; }
  DType compute() const { return compute_; }

  const Linear& linear(const MatrixSpec& matrix, Range rows, DType compute);
  std::span<const float> values(const std::string& name);
  // Returns a matrix as F32, for a block that takes it apart.
  ConstMatrix floats(const MatrixSpec& matrix);
  // These read consecutive or scattered rows of an embedding, which is never loaded whole.
  void read_rows(const MatrixSpec& table, int64_t first, Matrix out) const;
  void look_up(const MatrixSpec& table, const std::vector<int64_t>& rows, Matrix out) const;

  void release();
  // While this is set, what is loaded outlasts release(). A tensor is always asked for under the same setting.
  void keep_loads(bool keep);
  // Call this between experts. Generation, whose weights are compact, then holds one expert unless it keeps them all.
  void release_expert() {
    if (memory_.compact) release();
  }

 private:
  void widen_finite(const MatrixSpec& table, FloatRows stored, Matrix out) const;

  struct Loaded {
    std::map<std::pair<std::string, int64_t>, Linear> linears;  // The key is the module and the first row.
    std::unordered_map<std::string, std::vector<float>> values;
    std::unordered_map<std::string, Buffer> matrices;
  };

  const WeightSource& source_;
  DType compute_;
  std::mutex mutex_;
  bool keeping_ = false;
  Loaded loaded_;
  LinearMemory memory_;
  // These hold what was loaded under the other setting of keep_loads().
  Loaded other_loaded_;
  Arena other_arena_;
};

}  // namespace tare
