// What a checkpoint asks of an engine.
#pragma once

#include <string>
#include <vector>

#include "layouts/declaration.h"
#include "plan/plan.h"

namespace tare {

// One way in which a scheme is put to use.
struct Use {
  Scheme scheme;
  std::string variant;
  Role role = Role::kMlp;
  bool biased = false;  // Noted for experts only.
  bool stacked = false;
  bool transposed = false;
  bool pre_scaled = false;
  bool partial_tiles = false;
  bool ragged = false;     // It has partial tiles where an engine may cut or join it.
  bool reordered = false;  // See LoaderQuirks::reorders_heads.

  bool operator==(const Use&) const = default;
};

struct Usage {
  std::vector<Use> uses;  // Each once.
  const CacheScheme* cache = nullptr;
  bool mixed = false;          // It has several schemes.
  bool float_experts = false;  // Some layer's are left so, each with its own tensors.
  bool float_stacks = false;
  bool is_whole = true;   // Else it asks for something that tare does not implement.
  bool restated = false;  // See Safeguards.
  LoaderQuirks quirks;

  static Usage of_model(const Inventory& inventory, const CacheScheme* cache);
  void add_floats(const Site& site, const MatrixSpec& linear);
  void add(const Site& site, const MatrixSpec& linear, const Scheme& scheme, bool pre_scaled,
           const std::string& variant = "");
};

Usage usage_of(const Plan& plan, const Inventory& inventory);
// From a config alone, as if the model were dense.
Usage usage_of(const Declaration& declaration);

}  // namespace tare
