#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/error.h"
#include "io/tensor_set.h"
#include "layouts/part.h"

namespace tare {

inline constexpr const char* kExportAgain = "quantize the source model again";

// A part as it was found: its tensor has the stored type, shape and file.
struct StoredPart : Part {
  TensorSet::Reader read;

  // Of a part that holds floats, E4M3 or powers of two, in the stored order and before any reciprocal is taken.
  std::vector<float> values(Range elements) const;
  std::vector<float> values() const { return values({0, element_count(tensor.shape)}); }
  Problem problem(const std::string& cause) const {
    return {.file = tensor.file, .place = tensor.name, .cause = cause, .remedy = kExportAgain};
  }
};

// Shared by a checkpoint's linears, one of which is read at a time.
struct ReadingMemory;
std::shared_ptr<ReadingMemory> make_reading_memory();

// A quantized linear of a checkpoint in any layout.
struct PackedLinear {
  MatrixSpec matrix;
  Scheme scheme;  // With the type that its scales are stored in.
  std::string variant;
  std::vector<StoredPart> parts;
  bool readable = true;  // Else a part is missing or misshapen, and was complained of.
  double tensor_scale = 1;
  double input_scale = 1;
  float weight_peak = 0;
  std::shared_ptr<ReadingMemory> memory;

  // Takes the tensors that `wanted` names out of the set. Complains of any that is missing or of another type or
  // shape, and of a single scale that is not finite and positive.
  void claim(const std::vector<Part>& wanted, TensorSet& tensors, const Complain& complain);

  // Null if it is not stored.
  const StoredPart* part(Content content) const;
  const TensorInfo& codes_tensor() const { return parts[0].tensor; }

  // The rows start at a multiple of 128 within one expert. It complains of block scales that are not finite, or
  // negative on a float grid; of zero points beside a symmetric scheme; and of a group index out of range.
  void read_codes(Range rows, QuantizedTensor& codes, const Complain& complain = throw_error) const;
  // Whether its group index says anything but that groups are consecutive.
  bool is_shuffled(const Complain& complain = throw_error) const;
  LinearScales read_scales() const;
  // The weights that it stands for, with any pre-scale folded in.
  FloatRows read_floats(Range rows, DType dtype, Buffer& buffer) const;
  // What reading takes beside a band, in bytes.
  int64_t reading_memory() const;
};

// One number, which must be finite and positive; 1 after a complaint.
double read_scalar(const StoredPart& part, const Complain& complain);

}  // namespace tare
