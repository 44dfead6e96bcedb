#include "audit/exclusions.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <map>

#include "audit/exclusion_reader.h"
#include "audit/stored_units.h"
#include "base/strings.h"

namespace tare {
namespace {

// TensorRT-LLM prefers hf_quant_config.json, and the others config.json.
const Declaration& followed_by(const Checkpoint& checkpoint, Engines engine) {
  for (const Declaration& declaration : checkpoint.declarations) {
    if (engine != kTensorRtLlm && file_name(declaration.file) == "config.json") return declaration;
  }
  return checkpoint.declarations[0];
}

// vLLM leaves these as floats whatever the exclusions say.
bool is_spared_tower(const StoredUnit& unit, const Declaration& declaration) {
  return unit.place == Place::kTower && declaration.layout == &modelopt_layout() &&
         (unit.name.find("vision_tower") != std::string::npos || unit.name.find("vision_model") != std::string::npos);
}

struct Reading {
  Reading(const Checkpoint& checkpoint, Engines bit, std::string_view name)
      : engine(bit),
        title(name),
        declaration(followed_by(checkpoint, bit)),
        exclusions(declaration, bit),
        loose(declaration, 0),
        groups(declaration) {}

  // Empty if the engine would build the unit as it is stored.
  std::string fault(const StoredUnit& unit) const {
    const std::string file = file_name(declaration.file);
    if (!builds(unit)) return "";
    const std::string* entry = unit.place == Place::kTower ? tower_excluder(unit) : exclusions.excluder(unit);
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

  // transformers has no MTP layers. GPTQ's tools leave towers out without a word, and engines allow for that.
  bool builds(const StoredUnit& unit) const {
    if (unit.place == Place::kDraft) return engine != kTransformers;
    if (unit.place != Place::kTower || unit.quantized > 0) return true;
    return declaration.layout != &gptq_layout() && !(engine == kVllm && is_spared_tower(unit, declaration));
  }

  // Each engine names a tower's modules in its own way, so any entry that could mean the linear counts.
  const std::string* tower_excluder(const StoredUnit& unit) const {
    if (unit.quantized > 0) return loose.excluder(unit);
    for (const std::string& name : {unit.name, "model." + unit.name, unit.name.substr(unit.name.find('.') + 1)}) {
      for (const ExclusionReader* reader : {&loose, &exclusions}) {
        if (const std::string* entry = reader->excluder({name, {name}, unit.role})) return entry;
      }
    }
    return nullptr;
  }

  Engines engine;
  std::string title;
  const Declaration& declaration;
  ExclusionReader exclusions;
  ExclusionReader loose;
  GroupFinder groups;
};

}  // namespace

void audit_exclusions(const Checkpoint& checkpoint, Engines engines, Findings& findings) {
  if (checkpoint.declarations.empty()) return;
  const bool has_list = &checkpoint.layout() != &llm_awq_layout();
  std::deque<Reading> readings;
  for (const Engine& engine : kEngines) {
    if ((engines & engine.bit) != 0) readings.emplace_back(checkpoint, engine.bit, engine.title);
  }
  if (engines == 0) readings.emplace_back(checkpoint, 0, "");
  for (const StoredUnit& unit : stored_units(checkpoint)) {
    if (!has_list && unit.place != Place::kDecoder) continue;
    std::map<std::string, std::vector<std::string>> faults;
    for (const Reading& reading : readings) faults[reading.fault(unit)].push_back(reading.title);
    faults.erase("");
    const bool is_certain = !unit.unclear && has_list;
    for (const auto& [fault, titles] : faults) {
      findings.add({unit.quantized > 0 || is_certain, unit.tensor.file, unit.tensor.name,
                    engines == 0 ? fault : fmt::format("{}, as read by {}", fault, comma_list(titles))});
    }
  }
}

}  // namespace tare
