#include "audit/exclusions.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <map>
#include <unordered_map>

#include "audit/exclusion_reader.h"
#include "base/strings.h"
#include "model/conventions.h"

namespace tare {
namespace {

struct StoredUnit : EngineModule {
  TensorInfo tensor;  // Of its first member.
  int64_t quantized = 0;
  int64_t floats = 0;
  bool unclear = false;
  std::string unstored_member;
};

std::vector<StoredUnit> units_of(const Checkpoint& checkpoint) {
  const StoredWeights& weights = *checkpoint.weights;
  std::vector<StoredUnit> units;
  std::unordered_map<std::string, size_t> index;
  for (const Site& site : checkpoint.inventory.sites) {
    const std::string& name = site.role == Role::kExpert || site.fused_module.empty() ? site.unit() : site.fused_module;
    for (const MatrixSpec& linear : site.linears) {
      const PackedLinear* packed = weights.packed_linear(linear);
      const TensorInfo* tensor = packed != nullptr ? &packed->codes_tensor() : weights.find(linear.weight_name());
      if (tensor == nullptr || weights.packed().unexplained.contains(linear.module)) continue;
      const auto [entry, added] = index.emplace(name, units.size());
      if (added) units.push_back({{name, {}, site.role}, *tensor});
      StoredUnit& unit = units[entry->second];
      unit.members.push_back(linear.stacked > 0 ? fmt::format("{}.0.{}", name, leaf_of(linear.module)) : linear.module);
      ++(packed != nullptr ? unit.quantized : unit.floats);
      unit.unclear = unit.unclear || site.unclear;
      unit.unstored_member = site.unstored_member;
    }
  }
  const Model& model = checkpoint.model;
  const TensorInfo* embedding = weights.find(model.embedding_matrix().weight_name());
  if (model.tied && embedding != nullptr) {
    units.push_back({{model.head_module, {model.head_module}, Role::kHead},
                     {.name = model.head_module, .file = embedding->file},
                     0,
                     1});
  }
  return units;
}

// TensorRT-LLM prefers hf_quant_config.json, and the others config.json.
const Declaration& followed_by(const Checkpoint& checkpoint, Engines engine) {
  for (const Declaration& declaration : checkpoint.declarations) {
    if (engine != kTensorRtLlm && file_name(declaration.file) == "config.json") return declaration;
  }
  return checkpoint.declarations[0];
}

struct Reading {
  Reading(const Checkpoint& checkpoint, Engines bit, std::string_view name)
      : engine(bit),
        title(name),
        declaration(followed_by(checkpoint, bit)),
        exclusions(declaration, bit),
        groups(declaration) {}

  // Empty if the engine would build the unit as it is stored.
  std::string fault(const StoredUnit& unit) const {
    const std::string file = file_name(declaration.file);
    const std::string* entry = exclusions.excluder(unit);
    if (unit.floats == 0 && entry != nullptr) {
      return fmt::format("it is quantized, but \"{}\" in {} excludes it", *entry, file);
    }
    if (engine == kVllm && entry != nullptr && !unit.unstored_member.empty() &&
        exclusions.excluder({unit.name, {unit.unstored_member}, unit.role}) == nullptr) {
      return fmt::format("{} excludes it but not {}, which vLLM counts as a part of it", file, unit.unstored_member);
    }
    if (unit.quantized > 0 || entry != nullptr || !exclusions.expects_codes(unit) ||
        groups.find(unit.members[0]) == nullptr) {
      return "";
    }
    return fmt::format("it is not quantized, but nothing in {} excludes it", file);
  }

  Engines engine;
  std::string title;
  const Declaration& declaration;
  ExclusionReader exclusions;
  GroupFinder groups;
};

// Towers and MTP layers, whose modules tare cannot name as an engine does.
void check_carried(const Checkpoint& checkpoint, Findings& findings) {
  const Reading reading(checkpoint, 0, "");
  const StoredWeights& weights = *checkpoint.weights;
  const bool lists_all =
      &checkpoint.layout() == &modelopt_layout() || &checkpoint.layout() == &compressed_tensors_layout();
  for (const std::string& carried : checkpoint.inventory.carried_modules) {
    bool warned = false;
    for (const TensorInfo& tensor : weights.tensors()) {
      if (!is_under(tensor.name, carried) || tensor.shape.size() != 2 || leaf_of(tensor.name) != "weight") continue;
      const std::string module = parent_of(tensor.name);
      const bool quantized = weights.packed().stands_for_codes(tensor.name);
      if (!quantized && (warned || !lists_all || find_linear_name(leaf_of(module)) == nullptr)) continue;
      const std::string fault =
          reading.fault({{module, {module}, Role::kMlp}, tensor, quantized ? 1 : 0, quantized ? 0 : 1});
      if (fault.empty()) continue;
      findings.add({quantized, tensor.file, tensor.name, fault});
      warned = warned || !quantized;
    }
  }
}

}  // namespace

void audit_exclusions(const Checkpoint& checkpoint, Engines engines, Findings& findings) {
  if (checkpoint.declarations.empty()) return;
  const bool has_list = &checkpoint.layout() != &llm_awq_layout();
  std::deque<Reading> readings;
  for (const Engine& engine : kEngines) {
    if ((engines & engine.bit) != 0) readings.emplace_back(checkpoint, engine.bit, engine.title);
  }
  if (engines == 0) readings.emplace_back(checkpoint, 0, "");
  for (const StoredUnit& unit : units_of(checkpoint)) {
    std::map<std::string, std::vector<std::string>> faults;
    for (const Reading& reading : readings) faults[reading.fault(unit)].push_back(reading.title);
    faults.erase("");
    for (const auto& [fault, titles] : faults) {
      findings.add({unit.quantized > 0 || (!unit.unclear && has_list), unit.tensor.file, unit.tensor.name,
                    engines == 0 ? fault : fmt::format("{}, as read by {}", fault, comma_list(titles))});
    }
  }
  check_carried(checkpoint, findings);
}

}  // namespace tare
