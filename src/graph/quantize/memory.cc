#include "graph/quantize/memory.h"

#include "graph/onnx/constant_store.h"
#include "graph/onnx/onnx_file.h"

namespace tare {
namespace {

constexpr int64_t kProgramBytes = 100 * kMiB;

int64_t bytes_in_f32(const Tensor& tensor) { return std::max(std::ssize(tensor.bytes()), 4 * tensor.size()); }

// The solver holds a matrix as it is stored, by rows, scaled and decoded, beside its codes. More than kResidentBytes
// are paged in before they are dropped.
int64_t streaming_memory(const OnnxModel& model) {
  int64_t largest = 0;
  for (const auto& [name, value] : model.constants) largest = std::max(largest, bytes_in_f32(value));
  return kProgramBytes + (3 * ConstantStore::kResidentBytes) + (5 * largest);
}

}  // namespace

OnnxModel read_within(const MemoryBudget& budget, const Path& path, const Path& folder) {
  if (!is_file(path)) return read_onnx(path);  // A pipe can be read only once.
  const OnnxModel outline = read_onnx(path, false);
  int64_t held = kProgramBytes;
  for (const auto& [name, value] : outline.constants) held += 4 * bytes_in_f32(value);
  // Half of the budget is left for activations and the solver.
  if (budget.covers(2 * held) || held <= streaming_memory(outline)) return read_onnx(path);
  budget.spare_after(streaming_memory(outline), "quantize the model in parts");
  Path existing = real_path(folder);
  while (!is_folder(existing)) existing = existing.parent_path();
  return read_onnx(path, true, std::make_shared<ConstantStore>(existing));
}

// In memory, this covers the float constants, their codes, and the dequantized codes before and after the solver.
int64_t fixed_memory(const OnnxModel& model) {
  return model.store ? streaming_memory(model) : kProgramBytes + (3 * model.constant_bytes());
}

// It reads each constant, and then decodes it or packs it for its kernel.
bool fits_in_runtime(const MemoryBudget& budget, const OnnxModel& written) {
  const Links links(written.graph);
  int64_t bytes = streaming_memory(written);
  for (const auto& [name, value] : written.constants) {
    const Node* reader = links.only_reader(name);
    bytes += (3 * std::ssize(value.bytes())) + (reader != nullptr && reader->is("Cast") ? 2 * bytes_in_f32(value) : 0);
  }
  return !written.store || budget.covers(bytes);
}

}  // namespace tare
