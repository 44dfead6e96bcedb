// How each engine reads a layout's list of exclusions.
#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "audit/entry_index.h"
#include "layouts/declaration.h"
#include "model/engine.h"
#include "model/inventory.h"

namespace tare {

// What an engine builds as one module: a linear, a fused group, or all of a layer's experts.
struct EngineModule {
  std::string name;
  std::vector<std::string> members;  // As the checkpoint names them.
  Role role;
};

class ExclusionReader {
 public:
  // With no engine, it reads names as tare's own --exclude does.
  ExclusionReader(const Declaration& declaration, Engines engine);

  // The entry that excludes the unit; null if none does.
  const std::string* excluder(const EngineModule& unit) const;
  // Whether a unit that is not excluded has to be quantized. Some engines go by its tensors, and some never
  // quantize its kind.
  bool expects_codes(const EngineModule& unit) const;

 private:
  template <class Matches>
  const std::string* first_where(const std::string& name, const Matches& matches) const;
  const std::string* exact(const std::string& name) const;
  const std::string* by_pattern(const std::string& name, bool only_expressions) const;
  const std::string* by_glob(const std::string& name) const;
  const std::string* by_substring(const std::string& name) const;
  const std::string* naming_experts(const EngineModule& unit) const;
  const std::string* for_modelopt(const EngineModule& unit) const;

  const Declaration& declaration_;
  Engines engine_;
  std::unordered_set<std::string> entries_;
  std::vector<Pattern> patterns_;
  EntryIndex index_;
  std::unordered_map<std::string, const std::string*> by_leaf_;  // The first entry that ends in each.
};

}  // namespace tare
