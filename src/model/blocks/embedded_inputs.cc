#include "model/blocks/embedded_inputs.h"

#include <cmath>

#include "kernels/convert.h"
#include "model/operations.h"
#include "text/data/embedded_sample.h"

namespace tare {
namespace {

void widen_embedded(const EmbeddedSample& sample, FloatRows stored, Matrix rows) {
  if (!std::isfinite(amax(stored))) {
    throw Error({.file = sample.path(),
                 .cause = "it holds NaN or infinite values",
                 .remedy = "run the tower in BF16 or F32, and make the sample again"});
  }
  widen_into(stored, rows);
}

}  // namespace

void take_embeddings(const Batch& batch, double factor, Matrix rows) {
  Buffer stored;
  for (size_t index = 0; index < batch.embedded.size(); ++index) {
    const EmbeddedSample* sample = batch.embedded_at(index);
    if (sample == nullptr) continue;
    const Matrix own = rows.with_rows(batch.sequences[index]);
    widen_embedded(*sample, sample->read_embeddings(own.rows, stored), own);
    scale_and_shift(own, static_cast<float>(factor), {});
  }
}

void DeepInputs::forward(const Scope& /*scope*/, Pass& pass, const Batch& batch, ConstMatrix /*in*/, Matrix out) const {
  set_to_zero(pass, out);
  Buffer stored;
  for (size_t index = 0; index < batch.embedded.size(); ++index) {
    const EmbeddedSample* sample = batch.embedded_at(index);
    if (sample == nullptr || layer >= sample->deep_layers()) continue;
    const Matrix own = out.with_rows(batch.sequences[index]);
    widen_embedded(*sample, sample->read_deep_inputs(layer, own.rows, stored), own);
  }
}

}  // namespace tare
