// The interface through which all code reads a model's weights, whatever their layout.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/buffer.h"
#include "base/dtype.h"
#include "base/file.h"
#include "base/matrix.h"
#include "formats/format.h"
#include "formats/quantized_tensor.h"
#include "formats/scheme.h"

namespace tare {

// A matrix as the model uses it: one row per output, or per token for an embedding.
struct MatrixSpec {
  std::string module;  // Its tensors are module + ".weight", and so on.
  int64_t rows = 0;
  int64_t cols = 0;
  bool transposed = false;  // It is stored as [cols, rows].
  // If not 0, the rows are those of this many experts in turn, on a first axis of their own. Such a tensor has the
  // module's own name, and its companions join it with an underscore.
  int64_t stacked = 0;

  std::string name(std::string_view companion) const;
  std::string weight_name() const { return stacked > 0 ? module : name("weight"); }
  Shape stored_shape() const;
  int64_t expert_rows() const { return stacked > 0 ? rows / stacked : rows; }
  // Cuts the rows into bands of a few megabytes, for streaming. A transposed matrix's rows cannot be read separately,
  // so it is one band, and a stack has one band per expert.
  std::vector<Range> bands() const;
  std::vector<Range> bands_within(Range some) const;
};

// An attention layer's KV cache.
struct CacheSpec {
  std::string keys;  // Its two scales are stored under these modules.
  std::string values;
  int64_t head_size = 0;
  bool has_scales = true;  // A latent or shared cache stores none, and runs with scales of 1.
};

struct CacheRounding {
  RuntimeRounding keys;
  RuntimeRounding values;
  std::optional<RuntimeRounding> queries;  // Some attention kernels multiply in the cache's format.
};

// A checkpoint in any layout, seen as the float model that it stands for. Several threads may read one at once, since
// all scratch memory comes from the caller.
class WeightSource {
 public:
  virtual ~WeightSource() = default;

  // A quantized weight is listed with the type and shape it would have as floats, and its scales are not listed.
  virtual const std::vector<TensorInfo>& tensors() const = 0;
  virtual const TensorInfo* find(const std::string& name) const = 0;
  virtual const Path& folder() const = 0;

  // Reads from a tensor that is not quantized.
  virtual void read_bytes(const std::string& name, int64_t offset, std::span<std::byte> bytes) const = 0;
  // Reads floats, decoding them if need be. The result lies at the start of `buffer`.
  virtual FloatRows read_rows(const MatrixSpec& matrix, Range rows, Buffer& buffer) const = 0;

  // Returns null for a matrix of floats, which has no codes or scales to read.
  virtual const Scheme* scheme_of(const MatrixSpec& matrix) const = 0;
  bool is_quantized(const MatrixSpec& matrix) const { return scheme_of(matrix) != nullptr; }
  // The rows must start at a multiple of 128 within one expert. The contents of `scratch` are lost.
  virtual void read_codes(const MatrixSpec& matrix, Range rows, QuantizedTensor& codes, Buffer& scratch) const = 0;
  virtual LinearScales read_scales(const MatrixSpec& matrix) const = 0;
  virtual std::optional<CacheRounding> cache_rounding(const CacheSpec& cache) const = 0;
};

[[noreturn]] void refuse_non_finite(const TensorInfo& tensor);

}  // namespace tare
