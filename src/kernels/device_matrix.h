// Matrix products with weights that lie on a GPU.
#pragma once

#include "base/buffer.h"
#include "formats/quantized_tensor.h"

namespace tare {

// Weights [outputs, inputs] on the current device. They are filled from the host a band at a time, and cross as small
// as they are stored.
class DeviceMatrix {
 public:
  // Products are taken in the type `compute`. A `compact` matrix stays as it is stored, and is decoded for each one.
  DeviceMatrix(int64_t outputs, DType compute, bool compact)
      : outputs_(outputs), compute_(compute), compact_(compact) {}

  int64_t outputs() const { return outputs_; }
  // The bands come in order, and are all of one kind. The caller applies any tensor scale.
  void append(FloatRows band);
  void append(const QuantizedTensor& band);
  // Call this after the last band. It returns false if a weight is not finite.
  bool finish();

  // out = in x transposed weights
  void multiply(FloatRows in, Matrix out) const;

 private:
  FloatRows decoded(Buffer& memory) const;

  int64_t outputs_;
  DType compute_;
  bool compact_;
  int64_t filled_ = 0;
  QuantizedTensor codes_;  // Either these or the floats have rows.
  Buffer memory_;
  FloatRows floats_;
};

}  // namespace tare
