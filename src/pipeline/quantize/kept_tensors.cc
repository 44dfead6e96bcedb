#include "pipeline/quantize/kept_tensors.h"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "base/ranks.h"
#include "base/sizes.h"
#include "kernels/convert.h"

namespace tare {
namespace {

constexpr int64_t kBytesAtOnce = 4 * kMiB;

FloatRows in_kept_type(const TensorInfo& tensor, FloatRows values, Buffer& buffer) {
  const FloatRows kept = convert(values, tensor.dtype, buffer);
  if (kept.data == values.data || std::isfinite(amax(kept)) || !std::isfinite(amax(values))) return kept;
  throw Error({.file = tensor.file,
               .place = tensor.name,
               .cause = fmt::format("it would hold values too large for {}", dtype_name(tensor.dtype)),
               .remedy = "choose another layout or method"});
}

void copy_kept_tensor(const Decision& decision, const WeightSource& source, Buffer& buffer, const ResultSink& sink) {
  const TensorInfo& stored = *source.find(decision.tensor.name);
  Buffer converted;
  for (const Range part : cut(stored.bytes(), kBytesAtOnce)) {
    std::span<const std::byte> bytes = buffer.resize(part.count);
    source.read_bytes(stored.name, part.first, buffer.bytes());
    int64_t offset = part.first;
    if (is_plain_float(stored.dtype)) {
      const FloatRows values{stored.dtype, bytes.data(), 1, part.count / dtype_bytes(stored.dtype)};
      if (decision.declared && !std::isfinite(amax(values))) refuse_non_finite(stored);
      bytes = in_kept_type(decision.tensor, values, converted).bytes();
      offset = offset / dtype_bytes(stored.dtype) * dtype_bytes(decision.tensor.dtype);
    }
    sink({.kept = {{&decision.tensor, offset, bytes}}});
  }
}

}  // namespace

void keep_values(const Decision& decision, int64_t first, FloatRows values, const ResultSink& sink) {
  const int64_t element = dtype_bytes(decision.tensor.dtype);
  Buffer converted;
  Buffer transposed;
  std::span<const std::byte> bytes = in_kept_type(decision.tensor, values, converted).bytes();
  if (decision.matrix && decision.matrix->transposed) {
    transpose(bytes.data(), values.rows, values.cols, element, transposed.resize(std::ssize(bytes)).data());
    bytes = transposed.bytes();
  }
  sink({.kept = {{&decision.tensor, first * element, bytes}}});
}

void copy_kept_tensors(const Plan& plan, const WeightSource& source, const std::unordered_set<std::string>& held_back,
                       const ResultSink& sink, Resume& resume, const ProgressSink& progress_sink) {
  constexpr int64_t kBetweenSaves = kGiB;  // Each rank copies this much between saves.
  std::vector<const Decision*> copied;
  std::vector<int64_t> sizes;
  for (const Decision& decision : plan.decisions) {
    const std::string& name = decision.tensor.name;
    if (decision.scheme != nullptr || held_back.contains(name) || resume.is_written(name)) continue;
    copied.push_back(&decision);
    sizes.push_back(decision.tensor.bytes());
  }
  Progress progress(progress_sink, "copying", std::accumulate(sizes.begin(), sizes.end(), 0.0));
  Buffer buffer;
  for (size_t first = 0, end = 0; first < copied.size(); first = end) {
    int64_t bytes = 0;
    while (end < copied.size() && bytes < kBetweenSaves * world().count()) bytes += sizes[end++];
    const std::vector<bool> own = world().deal(std::span(sizes).subspan(first, end - first));
    for (size_t index = first; index < end; ++index) {
      if (own[index - first]) copy_kept_tensor(*copied[index], source, buffer, sink);
      progress.advance(static_cast<double>(sizes[index]));
    }
    if (bytes >= kBetweenSaves) resume.save({}, resume.layers());
  }
  progress.finish();
}

}  // namespace tare
