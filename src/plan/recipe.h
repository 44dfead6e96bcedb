#pragma once

#include <optional>
#include <string>
#include <vector>

#include "methods/method.h"
#include "plan/pattern.h"
#include "plan/storage.h"

namespace tare {

// By --scope's names, in any letter case.
std::optional<Extent> find_extent(std::string_view name);
std::string extent_names();

// How some linears are to be quantized.
struct Setting {
  std::optional<Scheme> scheme;    // None keeps them as floats.
  std::optional<bool> zero_point;  // None leaves it to the layout.
  const Method* method = nullptr;  // Null for the best.
  MethodSteps added = 0;           // To the method's.
  MethodSteps removed = 0;
  bool transforms = false;           // Those that suit the scheme are added too.
  bool states_group_size = false;    // Else the planner chooses INT4's.
  std::optional<bool> power_of_two;  // Of the scales of FP8 tiles. None leaves it to the method.

  Method resolve(bool has_data) const;
  bool leaves_group_size() const { return scheme && scheme->weights.element == kInt4 && !states_group_size; }
};

struct Rule {
  std::vector<Pattern> patterns;
  Setting setting;
};

// What the user asked for, before it meets a model.
struct Recipe {
  Setting usual;            // For the linears that no rule names.
  std::vector<Rule> rules;  // The last that matches counts.
  // If there are any, each unit is to get one of these or stay floats, within `bits` nominal bits per weight. The
  // coarsest is the last.
  std::vector<Setting> choices;
  double bits = 0;
  const CacheScheme* cache = nullptr;  // Null leaves the KV cache as it is.
  std::optional<Extent> extent;
  std::vector<Pattern> exclude;  // Each must match.
  // From a file, which may have been written for a sibling model, so one that matches nothing is only a warning.
  std::vector<Pattern> listed_exclude;
  std::vector<int64_t> excluded_layers;  // Negative ones count from the end.
  bool has_data = true;
  bool is_first_release = false;  // It gets the tensors of release 0.1, which began the run.
  bool rounds = true;             // Else only the steps that keep the function are done.
  std::string layout;             // The one that the file asks for.
  std::string target;
  std::string file;
  std::string fingerprint;  // Of the text that was read, since a pipe gives it only once.
  std::vector<std::string> warnings;

  // The usual one, each rule's and the choices, if they quantize.
  std::vector<Setting*> settings();
  std::vector<const Setting*> settings() const;
  // Whether any scale or method needs the model to be run. `best` makes do without, if it has to.
  bool needs_model(bool best_has_data) const;
};

inline constexpr int kUsualGroupSize = 128;
// The largest of 128, 64 and 32 that divides so many inputs. The kernels of vLLM and SGLang take no other.
std::optional<int> group_size_for(int64_t inputs);

// kWholeRow stands for one group per row. An Error at `where` if the scheme's blocks cannot have that size.
void set_group_size(Scheme& scheme, int64_t size, const Problem& where);

}  // namespace tare
