// Reads one quantized linear from the tensors that its layout lists.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/error.h"
#include "io/tensor_set.h"
#include "layouts/part.h"

namespace tare {

inline constexpr const char* kExportAgain = "quantize the source model again";

// A part as it was found in a checkpoint, with the stored type, shape and file.
struct StoredPart : Part {
  TensorSet::Reader read;

  // Reads scales as floats, in the stored order and before any reciprocal is taken.
  std::vector<float> values(Range elements) const;
  std::vector<float> values() const { return values({0, element_count(tensor.shape)}); }
  Problem problem(const std::string& cause) const {
    return {.file = tensor.file, .place = tensor.name, .cause = cause, .remedy = kExportAgain};
  }
};

// Shared by a checkpoint's linears, one of which is read at a time.
struct ReadingMemory;
std::shared_ptr<ReadingMemory> make_reading_memory();

struct PackedLinear {
  MatrixSpec matrix;
  Scheme scheme;  // With the type that its scales are stored in.
  std::string variant;
  std::vector<StoredPart> parts;
  bool readable = true;  // False after a complaint of a missing or misshapen part.
  double tensor_scale = 1;
  double input_scale = 1;
  float weight_peak = 0;
  std::shared_ptr<ReadingMemory> memory;

  // If set, it reads the codes, which then have no grids of their own.
  std::function<void(Range rows, QuantizedTensor& codes)> read_blocks;
  using Step = std::function<void(Range rows, Matrix weights)>;
  Step decode_flat;         // If set, it decodes in place of read_codes(), since no QuantizedTensor holds the codes.
  std::vector<Step> folds;  // These fold run-time rotations into the decoded rows.
  // Otherwise only read_floats() gives the weights that the model runs with.
  bool runs_from_codes() const { return !decode_flat && folds.empty(); }

  // Takes the tensors that `wanted` names out of the set. Complains of any that is missing or of another type or
  // shape, and of a single scale that is not finite and positive.
  void claim(const std::vector<Part>& wanted, TensorSet& tensors, const Complain& complain);

  // Returns null if the linear stores no such part.
  const StoredPart* part(Content content) const;
  const TensorInfo& codes_tensor() const { return parts[0].tensor; }

  // The rows start at a multiple of 128 within one expert. It complains of block scales that are not finite, or
  // negative on a float grid; of zero points beside a symmetric scheme; and of a group index out of range.
  void read_codes(Range rows, QuantizedTensor& codes, const Complain& complain = throw_error) const;
  // Whether its group index reorders the inputs, as GPTQ's act-order does.
  bool is_shuffled(const Complain& complain = throw_error) const;
  LinearScales read_scales() const;
  // Decodes the rows, with any pre-scale or rotation folded in.
  FloatRows read_floats(Range rows, DType dtype, Buffer& buffer) const;
  // Returns the bytes that reading needs beyond the band itself.
  int64_t reading_memory() const;
};

// Reads a single scale. If it is not finite and positive, this complains and returns 1.
double read_scalar(const StoredPart& part, const Complain& complain);

}  // namespace tare
