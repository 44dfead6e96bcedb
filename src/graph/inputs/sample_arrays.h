// Turns arrays, as people save them, into samples that a model's inputs take.
#pragma once

#include "graph/onnx/runtime.h"

namespace tare {

// Converts between widths of floats, and between those of integers. A value that does not fit is an Error.
Tensor in_port_type(Tensor value, const Port& port, const std::string& file);

// An array for each input, which together hold one sample or a stack of them.
class SampleStack {
 public:
  // A dynamic batch axis is cut into about `wanted` samples where its rows are small, and into single rows otherwise.
  // If `wanted` is 0, it is not cut.
  SampleStack(const std::vector<Port>& ports, const std::vector<Shape>& shapes, int64_t wanted,
              const std::string& file);

  int64_t count() const { return count_; }
  // Returns that input's part of a sample.
  Tensor part(size_t input, const Tensor& array, int64_t sample) const;

 private:
  struct Cut {
    Shape shape;        // Each sample has this one.
    int64_t count = 1;  // If this is 1, all samples have the whole array.
  };

  std::vector<Cut> cuts_;
  int64_t count_ = 1;
};

}  // namespace tare
