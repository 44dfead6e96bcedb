#include "pipeline/kept_tensors.h"

#include <cmath>

#include "base/sizes.h"
#include "kernels/convert.h"

namespace tare {
namespace {

constexpr int64_t kBytesAtOnce = 4 * kMiB;

void copy_stored(const Decision& decision, const WeightSource& source, Buffer& buffer, const ResultSink& sink) {
  const TensorInfo& tensor = decision.tensor;
  for (const Range part : cut(tensor.bytes(), kBytesAtOnce)) {
    source.read_bytes(tensor.name, part.first, buffer.resize(part.count));
    if (decision.declared) {
      const FloatRows values{tensor.dtype, buffer.bytes().data(), 1, part.count / dtype_bytes(tensor.dtype)};
      if (!std::isfinite(amax(values))) refuse_non_finite(tensor);
    }
    sink({.kept = {{&tensor, part.first, buffer.bytes()}}});
  }
}

void copy_decoded(const TensorInfo& tensor, const MatrixSpec& matrix, const WeightSource& source, Buffer& buffer,
                  const ResultSink& sink) {
  const int64_t element = dtype_bytes(tensor.dtype);
  Buffer turned;
  for (const Range band : matrix.bands()) {
    const FloatRows rows = source.read_rows(matrix, band, buffer);
    if (!std::isfinite(amax(rows))) refuse_non_finite(tensor);
    if (matrix.transposed) {
      transpose(rows.data, rows.rows, rows.cols, element, turned.resize(rows.size() * element).data());
    }
    sink({.kept = {{&tensor, band.first * matrix.cols * element, matrix.transposed ? turned.bytes() : rows.bytes()}}});
  }
}

}  // namespace

void copy_kept_tensors(const Plan& plan, const WeightSource& source, const ResultSink& sink,
                       const ProgressSink& progress_sink) {
  int64_t total = 0;
  for (const Decision& decision : plan.decisions) total += decision.scheme == nullptr ? decision.tensor.bytes() : 0;
  Progress progress(progress_sink, "copying", static_cast<double>(total));
  Buffer buffer;
  for (const Decision& decision : plan.decisions) {
    if (decision.scheme != nullptr) continue;
    if (decision.matrix && source.is_quantized(*decision.matrix)) {
      copy_decoded(decision.tensor, *decision.matrix, source, buffer, sink);
    } else {
      copy_stored(decision, source, buffer, sink);
    }
    progress.advance(static_cast<double>(decision.tensor.bytes()));
  }
  progress.finish();
}

}  // namespace tare
