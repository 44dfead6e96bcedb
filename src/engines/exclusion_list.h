// A config file's list of exclusions, with the ways in which engines match a module against it.
#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "engines/entry_index.h"
#include "layouts/layout.h"
#include "model/inventory.h"

namespace tare {

enum class Place : uint8_t {
  kDecoder,  // Or a head.
  kDraft,    // An MTP layer.
  kTower,
};

// What an engine builds as one module: a linear, a fused group, or all of a layer's experts.
struct EngineModule {
  std::string name;
  std::vector<std::string> members;  // As the checkpoint names them.
  Role role;
  Place place = Place::kDecoder;
  int64_t quantized = 0;  // Of its members.
};

// Each look-up gives the entry that matches, or null.
class ExclusionList {
 public:
  using Entry = const std::string*;

  explicit ExclusionList(const Declaration& declaration);

  const Declaration& declaration() const { return declaration_; }
  bool is_of(const Layout& layout) const { return declaration_.layout == &layout; }
  bool empty() const { return entries_.empty(); }

  Entry exact(const std::string& name) const;
  // As tare's own --exclude reads a pattern.
  Entry by_pattern(const std::string& name, bool only_expressions) const;
  Entry by_glob(const std::string& name) const;
  // An entry that is a part of the name, and one that the name is a part of.
  Entry by_substring(const std::string& name) const;
  Entry holding(const std::string& name) const;
  Entry by_ancestor(const std::string& name) const;
  Entry by_leaf(const std::string& leaf) const;
  template <class Find>
  static Entry of_any_member(const EngineModule& unit, const Find& find) {
    for (const std::string& member : unit.members) {
      if (const Entry entry = find(member)) return entry;
    }
    return nullptr;
  }
  static Entry either(Entry first, Entry second) { return first != nullptr ? first : second; }

  // Any entry that could mean the module.
  Entry loosely(const EngineModule& unit) const;
  // The rest is what most loaders of the layout do, for an engine to depart from.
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

}  // namespace tare
