#pragma once

#include <map>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "formats/weight_source.h"
#include "model/linear.h"

namespace tare {

// A gain or a bias, of any type of float.
std::vector<float> read_vector(const WeightSource& source, const std::string& name);

// The part of a model that is in memory: each tensor is loaded when a block first asks for it, and stays until
// release(). Whoever drives the blocks thus decides between streaming and keeping the whole model.
class Weights {
 public:
  Weights(const WeightSource& source, DType compute) : source_(source), compute_(compute) {}

  const WeightSource& source() const { return source_; }
  DType compute() const { return compute_; }

  const Linear& linear(const MatrixSpec& matrix, Range rows, DType compute);
  std::span<const float> values(const std::string& name);
  // Rows of an embedding, which is never loaded whole.
  void read_rows(const MatrixSpec& table, int64_t first, Matrix out);

  void release();

 private:
  const WeightSource& source_;
  DType compute_;
  std::map<std::pair<std::string, int64_t>, Linear> linears_;  // By module and first row.
  std::unordered_map<std::string, std::vector<float>> values_;
  LinearMemory memory_;
};

}  // namespace tare
