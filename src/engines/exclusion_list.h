// The modules that engines build, and the ways in which they match one against a config file's list of exclusions.
#pragma once

#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "layouts/checkpoint.h"

namespace tare {

enum class Place : uint8_t {
  kDecoder,  // The head counts as a part of it.
  kDraft,    // An MTP layer.
  kTower,
};

// What an engine builds as one module: a linear, a fused group, or all of a layer's experts.
struct EngineModule {
  std::string name;
  std::vector<std::string> members;  // As the checkpoint names them.
  Role role;
  Place place = Place::kDecoder;
  int64_t quantized = 0;  // How many of its members are.
};

// Such a module as a checkpoint holds it. `floats` counts the members that are not quantized.
struct StoredModule : EngineModule {
  TensorInfo tensor;  // It is the first member's.
  int64_t floats = 0;
  bool unclear = false;
  std::string unstored_member;
};

std::vector<StoredModule> stored_modules(const Checkpoint& checkpoint);

// Finds the few entries of a long list that can concern a module, by filing each under the layer number that it names.
class EntryIndex {
 public:
  // Each is a name, a glob, or "re:" and a regular expression.
  explicit EntryIndex(std::span<const std::string> entries);

  // Returns, in the list's order, the entries that may match the name or hold it by any engine's rule.
  std::vector<size_t> candidates(std::string_view name) const;

 private:
  std::unordered_map<std::string, std::vector<size_t>> by_number_;
  std::vector<size_t> others_;
};

// Each look-up returns the entry that matches, or null.
class ExclusionList {
 public:
  using Entry = const std::string*;

  explicit ExclusionList(const Declaration& declaration);

  const Declaration& declaration() const { return declaration_; }
  bool is_of(const Layout& layout) const { return declaration_.layout == &layout; }
  bool empty() const { return entries_.empty(); }

  Entry exact(const std::string& name) const;
  // Reads the entries as tare's own --exclude reads a pattern.
  Entry by_pattern(const std::string& name, bool only_expressions) const;
  Entry by_glob(const std::string& name) const;
  // by_substring finds an entry that occurs in the name, and holding finds one that the name occurs in.
  Entry by_substring(const std::string& name) const;
  Entry holding(const std::string& name) const;
  Entry by_ancestor(const std::string& name) const;
  Entry by_leaf(const std::string& leaf) const;

  // Finds any entry that could mean the module.
  Entry loosely(const EngineModule& unit) const;
  // The rest is what most loaders of the layout do. An Engine overrides it where it differs.
  Entry as_layout_reads(const EngineModule& unit) const;
  bool concerns(const EngineModule& unit) const;
  bool expects_codes(const EngineModule& unit) const;

 private:
  template <class Matches>
  Entry first_where(const std::string& name, const Matches& matches) const;

  const Declaration& declaration_;
  std::unordered_set<std::string> entries_;
  std::vector<Pattern> patterns_;
  EntryIndex index_;
  std::unordered_map<std::string, Entry> by_leaf_;  // The first entry that ends in each.
};

// These two combine look-ups, and return the first entry that is found.
inline const std::string* either(const std::string* first, const std::string* second) {
  return first != nullptr ? first : second;
}

const std::string* of_any_member(const EngineModule& unit, const auto& find) {
  for (const std::string& member : unit.members) {
    if (const std::string* entry = find(member)) return entry;
  }
  return nullptr;
}

}  // namespace tare
