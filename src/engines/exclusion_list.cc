#include "engines/exclusion_list.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/lists.h"

namespace tare {
namespace {

constexpr std::string_view kDigits = "0123456789";

std::string_view digits_at(std::string_view text, size_t first) {
  text.remove_prefix(first);
  return text.substr(0, text.find_first_not_of(kDigits));
}

// Returns digits that follow a dot in every name that the entry matches, or nothing if none are sure to.
std::string_view required_number(std::string_view entry) {
  const bool expression = entry.starts_with("re:");
  if (expression && entry.find('|') != std::string_view::npos) return {};
  const std::string_view dot = expression ? "\\." : ".";
  const std::string_view literal = entry.substr(0, entry.find_first_of(expression ? "([" : "[\\"));
  for (size_t at = literal.find(dot); at != std::string_view::npos; at = literal.find(dot, at + 1)) {
    const std::string_view number = digits_at(literal, at + dot.size());
    if (number.empty()) continue;
    const bool optional = expression && literal.substr(at + dot.size() + number.size()).find_first_of("?*{") == 0;
    return optional ? std::string_view() : number;
  }
  return {};
}

}  // namespace

EntryIndex::EntryIndex(std::span<const std::string> entries) {
  for (size_t i = 0; i < entries.size(); ++i) {
    const std::string_view number = required_number(entries[i]);
    (number.empty() ? others_ : by_number_[std::string(number)]).push_back(i);
  }
}

// As a substring or before a wildcard, "layers.1" also matches layer 12.
std::vector<size_t> EntryIndex::candidates(std::string_view name) const {
  std::vector<size_t> found = others_;
  for (size_t at = name.find('.'); at != std::string_view::npos; at = name.find('.', at + 1)) {
    for (std::string number(digits_at(name, at + 1)); !number.empty(); number.pop_back()) {
      const auto filed = by_number_.find(number);
      if (filed != by_number_.end()) append(found, filed->second);
    }
  }
  std::ranges::sort(found);
  return found;
}

ExclusionList::ExclusionList(const Declaration& declaration)
    : declaration_(declaration),
      entries_(declaration.exclusions.begin(), declaration.exclusions.end()),
      patterns_(declaration.exclusions.begin(), declaration.exclusions.end()),
      index_(declaration.exclusions) {
  for (const std::string& entry : declaration.exclusions) by_leaf_.emplace(leaf_of(entry), &entry);
}

template <class Matches>
const std::string* ExclusionList::first_where(const std::string& name, const Matches& matches) const {
  for (const size_t i : index_.candidates(name)) {
    if (matches(declaration_.exclusions[i])) return &declaration_.exclusions[i];
  }
  return nullptr;
}

// Engines rename a wrapper's modules and the list's entries alike, so either spelling counts.
const std::string* ExclusionList::exact(const std::string& name) const {
  const std::string unwrapped = ModuleName(name).unwrapped;
  for (const std::string& spelling : {name, unwrapped, "language_model." + unwrapped}) {
    if (const auto entry = entries_.find(spelling); entry != entries_.end()) return &*entry;
  }
  return nullptr;
}

const std::string* ExclusionList::by_pattern(const std::string& name, bool only_expressions) const {
  const ModuleName module(name);
  for (const size_t i : index_.candidates(name)) {
    const Pattern& pattern = patterns_[i];
    if ((!only_expressions || pattern.text().starts_with("re:")) && pattern.matches(module)) return &pattern.text();
  }
  return nullptr;
}

const std::string* ExclusionList::by_glob(const std::string& name) const {
  const std::string unwrapped = ModuleName(name).unwrapped;
  return first_where(name, [&](const std::string& entry) {
    return ::fnmatch(entry.c_str(), name.c_str(), FNM_NOESCAPE) == 0 ||
           (unwrapped != name && ::fnmatch(ModuleName(entry).unwrapped.c_str(), unwrapped.c_str(), FNM_NOESCAPE) == 0);
  });
}

const std::string* ExclusionList::by_substring(const std::string& name) const {
  return first_where(name, [&](const std::string& entry) { return name.find(entry) != std::string::npos; });
}

const std::string* ExclusionList::holding(const std::string& name) const {
  return first_where(name, [&](const std::string& entry) { return entry.find(name) != std::string::npos; });
}

const std::string* ExclusionList::by_ancestor(const std::string& name) const {
  return first_where(name, [&](const std::string& entry) { return is_under(name, entry); });
}

const std::string* ExclusionList::by_leaf(const std::string& leaf) const {
  return by_leaf_.contains(leaf) ? by_leaf_.at(leaf) : nullptr;
}

const std::string* ExclusionList::loosely(const EngineModule& unit) const {
  if (is_of(awq_layout())) return as_layout_reads(unit);
  return either(by_pattern(unit.name, false),
                of_any_member(unit, [&](const std::string& name) { return by_pattern(name, false); }));
}

// A loader refuses a group of which only some are excluded, so one member is enough to make it no quantized layer.
const std::string* ExclusionList::as_layout_reads(const EngineModule& unit) const {
  const bool experts = unit.role == Role::kExpert;
  if (is_of(modelopt_layout())) {
    // Any entry at or below the experts' module excludes them all.
    const Entry named =
        experts ? holding(unit.name) : of_any_member(unit, [&](const std::string& name) { return exact(name); });
    return either(named, either(by_substring(unit.name), by_glob(unit.name)));
  }
  if (is_of(compressed_tensors_layout())) {
    return of_any_member(unit, [&](const std::string& name) { return either(exact(name), by_pattern(name, true)); });
  }
  if (is_of(awq_layout())) {
    return either(by_substring(unit.name),
                  experts ? nullptr : of_any_member(unit, [&](const std::string& name) { return by_substring(name); }));
  }
  return is_of(gptq_layout()) ? by_pattern(unit.name, true) : loosely(unit);
}

// GPTQ's tools leave towers out without a word, and engines allow for that. bitsandbytes goes by a module's class,
// which a checkpoint does not record.
bool ExclusionList::concerns(const EngineModule& unit) const {
  if (is_of(bitsandbytes_layout())) return false;
  return unit.place != Place::kTower || unit.quantized > 0 || !is_of(gptq_layout());
}

bool ExclusionList::expects_codes(const EngineModule& unit) const {
  if (declaration_.layout->widest_extent() == Extent::kExperts) return unit.role == Role::kExpert;
  if (unit.role == Role::kRouter || unit.role == Role::kHead) return false;
  const bool goes_by_tensors = is_of(gptq_layout()) || (is_of(awq_layout()) && empty());
  return !goes_by_tensors;
}

}  // namespace tare
