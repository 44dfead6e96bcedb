// A recipe says what the user asked for, from flags or a file, before it meets a model.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "methods/method.h"
#include "plan/pattern.h"
#include "plan/storage.h"

namespace tare {

// Finds one of --scope's names, in any letter case.
std::optional<Extent> find_extent(std::string_view name);
std::string extent_names();

// Whether these are integers of at most 4 bits, which need groups, and whose group size is a choice. ggml's are fixed.
constexpr bool is_coarse_integer(const Format& weights) {
  return weights.element.integer && weights.element.bits <= 4 && weights.rule != ScaleRule::kGgml;
}

// How some linears are to be quantized.
struct Setting {
  std::optional<Scheme> scheme;    // None keeps them as floats.
  std::optional<bool> zero_point;  // None leaves it to the layout.
  const Method* method = nullptr;  // Null for the best.
  MethodSteps added = 0;           // Steps that are added to the method's, or removed from them.
  MethodSteps removed = 0;
  bool transforms = false;           // Adds the transforms that suit the scheme.
  bool states_group_size = false;    // If false, the planner chooses a coarse integer's group size.
  std::optional<bool> power_of_two;  // Makes FP8 tile scales powers of two. None leaves it to the method.

  Method resolve(bool has_data) const;
  bool leaves_group_size() const { return scheme && is_coarse_integer(scheme->weights) && !states_group_size; }
};

struct Rule {
  std::vector<Pattern> patterns;
  Setting setting;
};

struct Recipe {
  Setting usual;            // It applies to the linears that no rule names.
  std::vector<Rule> rules;  // The last that matches counts.
  // For mixed precision: each unit gets one of these settings or stays floats, within `bits` nominal bits per weight.
  // The coarsest comes last.
  std::vector<Setting> choices;
  double bits = 0;
  int64_t size = 0;  // In place of `bits`, the choices are GGUF's types, and the files may have this many bytes.
  const CacheScheme* cache = nullptr;  // Null leaves the KV cache as it is.
  std::optional<Extent> extent;
  std::vector<Pattern> exclude;  // Each must match some module.
  // These come from a file, perhaps a sibling model's, so one that matches nothing is only a warning.
  std::vector<Pattern> listed_exclude;
  std::vector<int64_t> excluded_layers;  // Negative ones count from the end.
  bool has_data = true;
  bool is_first_release = false;  // The run was begun by release 0.1, and keeps that release's tensors.
  bool rounds = true;             // If false, only the function-preserving transforms are applied.
  std::string layout;             // The layout that the file asks for.
  std::string target;
  std::string file;
  std::string fingerprint;  // The hash of the text that was read, since a pipe gives it only once.
  std::vector<std::string> warnings;

  // These list the usual setting, each rule's and the choices, apart from those that keep floats.
  std::vector<Setting*> settings();
  std::vector<const Setting*> settings() const;
  // Whether any scale or method needs the model to be run. `best` makes do without, if it has to.
  bool needs_model(bool best_has_data) const;
};

inline constexpr int kUsualGroupSize = 128;
// Returns the largest of 128, 64 and 32 that divides `inputs`. The kernels of vLLM and SGLang take no other size.
std::optional<int> group_size_for(int64_t inputs);

// kWholeRow stands for one group per row. Throws an Error at `where` if the scheme's blocks cannot have that size.
void set_group_size(Scheme& scheme, int64_t size, const Problem& where);

// Reads a recipe. `name` is a built-in one or a file: tare's YAML, an hf_quant_config.json, or the config.json of a
// quantized checkpoint. The file may have other text around it. `scheme` overrides the file's, unless it is null.
Recipe read_recipe(const std::string& name, const Scheme* scheme);

// Parses tare's YAML. `name` is for errors.
Recipe parse_recipe(const std::string& text, const std::string& name);

bool is_yaml_recipe(std::string_view text);

}  // namespace tare
