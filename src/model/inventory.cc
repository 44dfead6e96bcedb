#include "model/inventory.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "io/indices.h"

namespace tare {

void Inventory::add(Site site, SharedAbsorber absorber) {
  site.absorber = std::move(absorber);
  for (const MatrixSpec& linear : site.linears) {
    add(linear);
    if (site.bias) {
      const Shape shape = linear.stacked > 0 ? Shape{linear.stacked, linear.rows / linear.stacked} : Shape{linear.rows};
      parameters.push_back({linear.name("bias"), shape});
    }
  }
  sites.push_back(std::move(site));
  if (parameters.size() <= kMaxTensors) return;
  throw Error({.file = "config.json",
               .cause = fmt::format("it describes more than the limit of {} tensors", kMaxTensors),
               .remedy = "check its numbers of layers and experts"});
}

void Inventory::check_in(const WeightSource& source, const Complain& complain) const {
  constexpr const char* kSameModel = "check that config.json and the weights are from the same model";
  for (const Parameter& parameter : parameters) {
    const TensorInfo* tensor = source.find(parameter.name);
    if (tensor == nullptr) {
      complain(
          {.file = source.folder(), .place = parameter.name, .cause = "this tensor is missing", .remedy = kSameModel});
    } else if (parameter.indexes ? !is_index(tensor->dtype) : !is_plain_float(tensor->dtype)) {
      complain({.file = tensor->file,
                .place = tensor->name,
                .cause = fmt::format("it is stored as {}, with no quantization that tare knows to explain it",
                                     dtype_name(tensor->dtype)),
                .remedy = parameter.indexes ? "store it as I32 or I64" : "use a checkpoint in BF16, F16 or F32"});
    } else if (tensor->shape != parameter.shape) {
      complain({.file = tensor->file,
                .place = tensor->name,
                .cause = fmt::format("its shape is {}, but config.json implies {}", format_shape(tensor->shape),
                                     format_shape(parameter.shape)),
                .remedy = kSameModel});
    }
  }
}

int64_t Inventory::parameter_count() const {
  int64_t count = 0;
  for (const Parameter& parameter : parameters) count += element_count(parameter.shape);
  return count;
}

bool Inventory::names_adapter(const std::string& tensor) const {
  return std::ranges::any_of(
      adapters, [&](const std::string& part) { return tensor.find("." + part + ".") != std::string::npos; });
}

Leftovers Inventory::leftovers(const WeightSource& source) const {
  std::unordered_set<std::string_view> used;
  for (const Parameter& parameter : parameters) used.insert(parameter.name);
  const std::unordered_set<std::string_view> known(buffers.begin(), buffers.end());
  Leftovers leftovers;
  for (const TensorInfo& tensor : source.tensors()) {
    if (used.contains(tensor.name)) continue;
    const auto holds = [&](const std::string& module) { return is_under(tensor.name, module); };
    if (known.contains(tensor.name)) {
      leftovers.buffers.push_back(tensor.name);
    } else if (carries_the_rest || std::ranges::any_of(carried_modules, holds) || names_adapter(tensor.name)) {
      leftovers.carried.push_back(tensor.name);
    } else {
      leftovers.unknown.push_back(tensor.name);
    }
  }
  return leftovers;
}

std::string Scope::name(std::string_view leaf) const {
  return fmt::format("{}{}{}", prefix, prefix.empty() || leaf.empty() ? "" : ".", leaf);
}

}  // namespace tare
