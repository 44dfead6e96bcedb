#include "audit/exclusion_reader.h"

#include <fnmatch.h>

#include <algorithm>

#include "layouts/layout.h"

namespace tare {
namespace {

// vLLM refuses a group of which only some are excluded, so one member is enough to make it no quantized layer.
template <class Find>
const std::string* of_any_member(const EngineModule& unit, const Find& find) {
  for (const std::string& member : unit.members) {
    if (const std::string* entry = find(member)) return entry;
  }
  return nullptr;
}

const std::string* either(const std::string* first, const std::string* second) {
  return first != nullptr ? first : second;
}

}  // namespace

ExclusionReader::ExclusionReader(const Declaration& declaration, Engines engine)
    : declaration_(declaration),
      engine_(engine),
      entries_(declaration.exclusions.begin(), declaration.exclusions.end()),
      patterns_(declaration.exclusions.begin(), declaration.exclusions.end()),
      index_(declaration.exclusions) {
  for (const std::string& entry : declaration.exclusions) by_leaf_.emplace(leaf_of(entry), &entry);
}

template <class Matches>
const std::string* ExclusionReader::first_where(const std::string& name, const Matches& matches) const {
  for (const size_t i : index_.candidates(name)) {
    if (matches(declaration_.exclusions[i])) return &declaration_.exclusions[i];
  }
  return nullptr;
}

// Engines rename a wrapper's modules and the list's entries alike, so either spelling counts.
const std::string* ExclusionReader::exact(const std::string& name) const {
  const std::string unwrapped = ModuleName(name).unwrapped;
  for (const std::string& spelling : {name, unwrapped, "language_model." + unwrapped}) {
    if (const auto entry = entries_.find(spelling); entry != entries_.end()) return &*entry;
  }
  return nullptr;
}

const std::string* ExclusionReader::by_pattern(const std::string& name, bool only_expressions) const {
  const ModuleName module(name);
  for (const size_t i : index_.candidates(name)) {
    const Pattern& pattern = patterns_[i];
    if ((!only_expressions || pattern.text().starts_with("re:")) && pattern.matches(module)) return &pattern.text();
  }
  return nullptr;
}

const std::string* ExclusionReader::by_glob(const std::string& name) const {
  const std::string unwrapped = ModuleName(name).unwrapped;
  return first_where(name, [&](const std::string& entry) {
    return ::fnmatch(entry.c_str(), name.c_str(), FNM_NOESCAPE) == 0 ||
           (unwrapped != name && ::fnmatch(ModuleName(entry).unwrapped.c_str(), unwrapped.c_str(), FNM_NOESCAPE) == 0);
  });
}

const std::string* ExclusionReader::by_substring(const std::string& name) const {
  return first_where(name, [&](const std::string& entry) { return name.find(entry) != std::string::npos; });
}

// Any entry at or below the experts' module excludes them all.
const std::string* ExclusionReader::naming_experts(const EngineModule& unit) const {
  return first_where(unit.name, [&](const std::string& entry) { return entry.find(unit.name) != std::string::npos; });
}

const std::string* ExclusionReader::for_modelopt(const EngineModule& unit) const {
  const bool experts = unit.role == Role::kExpert;
  if (engine_ == kTensorRtLlm) {
    const auto matches = [&](const std::string& name) {
      const std::string* ancestor = first_where(name, [&](const std::string& entry) { return is_under(name, entry); });
      return either(either(by_glob(name), ancestor), by_pattern(name, true));
    };
    return either(matches(unit.name), experts ? nullptr : of_any_member(unit, matches));
  }
  const std::string* named =
      experts ? naming_experts(unit) : of_any_member(unit, [&](const std::string& name) { return exact(name); });
  named = either(named, either(by_substring(unit.name), by_glob(unit.name)));
  if (named != nullptr || engine_ != kSglang || (unit.role != Role::kLatentAttention && unit.role != Role::kAbsorbed)) {
    return named;
  }
  // SGLang takes a latent attention's projection to be excluded in every layer.
  return of_any_member(unit, [&](const std::string& name) {
    const std::string leaf = leaf_of(name);
    if (!leaf.starts_with("q_a") && !leaf.starts_with("q_b") && !leaf.starts_with("kv_")) {
      return static_cast<const std::string*>(nullptr);
    }
    const auto entry = by_leaf_.find(leaf);
    return entry != by_leaf_.end() ? entry->second : nullptr;
  });
}

const std::string* ExclusionReader::excluder(const EngineModule& unit) const {
  const Layout* layout = declaration_.layout;
  const auto by_name = [&](const std::string& name) { return exact(name); };
  if (engine_ != 0 && layout == &modelopt_layout()) return for_modelopt(unit);
  if (engine_ != 0 && layout == &compressed_tensors_layout()) {
    return of_any_member(unit, [&](const std::string& name) { return either(exact(name), by_pattern(name, true)); });
  }
  if (layout == &awq_layout()) {
    return either(by_substring(unit.name),
                  unit.role == Role::kExpert ? nullptr : of_any_member(unit, [&](const std::string& name) {
                    return by_substring(name);
                  }));
  }
  if (engine_ == kVllm && layout == &fp8_layout()) {
    return unit.role == Role::kExpert ? naming_experts(unit) : either(exact(unit.name), of_any_member(unit, by_name));
  }
  if (engine_ != 0 && layout == &gptq_layout()) return by_pattern(unit.name, true);
  return either(by_pattern(unit.name, false),
                of_any_member(unit, [&](const std::string& name) { return by_pattern(name, false); }));
}

bool ExclusionReader::expects_codes(const EngineModule& unit) const {
  const Layout* layout = declaration_.layout;
  if (unit.role == Role::kRouter) {
    // This gate is a plain Linear in transformers, and compressed-tensors quantizes every one.
    return layout == &compressed_tensors_layout() && engine_ == kTransformers &&
           leaf_of(unit.name) == "shared_expert_gate";
  }
  if (layout->widest_extent() == Extent::kExperts) return unit.role == Role::kExpert;
  if (unit.role == Role::kHead) {
    return layout == &modelopt_layout() ? engine_ == kVllm
                                        : layout == &compressed_tensors_layout() && engine_ == kTransformers;
  }
  const bool goes_by_tensors = layout == &gptq_layout() || (layout == &awq_layout() && entries_.empty());
  return !goes_by_tensors || (engine_ == kSglang && unit.role != Role::kEmbedding);
}

}  // namespace tare
