// Resolves a recipe against a model and a layout into one decision for each tensor, before any work is done.
#pragma once

#include <deque>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "model/model.h"
#include "plan/recipe.h"

namespace tare {

// What becomes of a quantized linear.
struct Treatment {
  const Scheme* scheme = nullptr;
  Method method;            // It holds only the steps that this linear takes.
  bool pre_scaled = false;  // It stores a factor for each input channel, which takes any smoothing.
};

// One tensor of the source, and what becomes of it.
struct Decision {
  TensorInfo tensor;                 // Its type is the one that it would have as floats in the output.
  std::optional<MatrixSpec> matrix;  // It is set for a linear's weight.
  const Scheme* scheme = nullptr;    // Null if it is kept as floats.
  bool declared = true;              // Whether the model uses it.
};

// What stays floats, for layouts to tell engines in their own ways. Each list is sorted.
struct Exclusions {
  std::vector<std::string> globs;    // Everything, as globs that every engine reads alike.
  std::vector<std::string> linears;  // Full names of the linears, apart from routed experts.
  std::vector<std::string> fused;    // What engines call the groups among those.
  std::vector<std::string> modules;  // Layers' experts, towers and MTP layers, with all that is below them.
};

// What a checkpoint's configs say beyond its layout's own convention, so that no engine misreads it.
struct Safeguards {
  bool restated = false;                      // config.json describes the same tensors in compressed-tensors' terms.
  bool repeats_globs_as_paths = false;        // Each exclusion "module*" is also listed as "module".
  bool always_lists_exclusions = false;       // The list is written even where it holds only the default.
  bool excludes_absorbed_by_pattern = false;  // vLLM misses the whole names of Mistral 4's kv_b_proj.
  // Each of the last two makes an engine refuse what it would misread.
  bool invalid_weights_name = false;  // config.json's transformers_weights names no file.
  bool lowercase_algo = false;        // hf_quant_config.json has its scheme in small letters.
};

// Every decision of a job, made from headers alone.
struct Plan {
  Plan() = default;
  Plan(Plan&&) noexcept = default;  // It has no copy, which would point into the original.
  Plan& operator=(Plan&&) = default;

  DType float_type = DType::kBf16;
  std::deque<Scheme> schemes;                             // Each scheme appears once.
  std::unordered_map<std::string, Treatment> treatments;  // By module.
  const CacheScheme* cache = nullptr;
  float cache_headroom = 1;  // The cache's scales are this many times those that just fit.
  bool rounds = true;
  std::string mix;           // In GGUF, this is llama.cpp's name for the choice of types, if it has one.
  std::vector<Site> tables;  // These embeddings are quantized, and are no sites of the inventory.
  Safeguards safeguards;

  std::vector<Decision> decisions;   // In the model's order.
  std::vector<std::string> dropped;  // Source tensors that the output does not need.
  Exclusions excluded;
  std::vector<std::pair<std::string, const Scheme*>> listed;  // Each quantized module that engines look up.
  std::vector<std::pair<std::string, const Scheme*>> fused;   // In a mix, their groups apart from experts.
  std::vector<CacheSpec> caches;                              // The caches that get scales.
  std::vector<std::string> warnings;

  // These return null for a linear that stays floats.
  const Treatment* treatment_of(const MatrixSpec& linear) const;
  const Treatment* treatment_of(const Site& site) const { return treatment_of(site.linears[0]); }
  // Returns the steps that at least one linear takes.
  MethodSteps steps() const;
  bool takes(const Site& site, MethodSteps step) const;
  bool solves() const { return (steps() & kSolver) != 0; }
  bool distills() const { return (steps() & kDistillation) != 0; }
  // Whether statistics are needed channel by channel.
  bool surveys() const { return (steps() & kSurveyingSteps) != 0; }
  const Scheme* add_scheme(const Scheme& scheme);
};

// A model, and a source that holds every parameter of its inventory.
struct Subject {
  const Model& model;
  const Inventory& inventory;
  const WeightSource& source;
  DType float_type;
};

inline constexpr const char* kLayoutOption = "--layout";
// Each Error for what a layout cannot hold has this remedy, which a caller may replace by a better one.
inline constexpr const char* kOtherLayout = "choose another layout";

Plan make_plan(const Recipe& recipe, const Storage& storage, const Subject& subject);

// Checks a plan's schemes, treatments and cache against the layout, and decides the rest. `extra_linears` are quantized
// linears outside the inventory.
void complete_plan(Plan& plan, const Storage& storage, const Subject& subject,
                   const std::vector<MatrixSpec>& extra_linears = {});

// Returns none if the layout cannot hold the scheme.
std::optional<Scheme> try_fit(const Scheme& scheme, const Storage& storage, DType float_type);
// Each of these throws if the layout cannot hold what it is given.
Scheme fit_scheme(const Scheme& scheme, const Storage& storage, DType float_type);
// `group_size` is INT4's, for a setting that leaves it open.
Scheme fit_setting(const Setting& setting, const Storage& storage, DType float_type, int group_size = kUsualGroupSize);
void require_holds(const Storage& storage, const CacheScheme* cache, bool several_schemes);

// The rest are the stages of make_plan that have files of their own.
// Returns a setting for each site of the inventory, or null where it stays floats. Linears that engines hold as one
// layer get the same setting.
std::vector<const Setting*> select_sites(const Recipe& recipe, Extent widest, const Subject& subject,
                                         std::vector<std::string>& warnings);

// Does the same for groups of sites that must share a setting, where the linears of a site need not. An embedding and
// the head are among those that the usual setting reaches.
std::vector<const Setting*> select_groups(const Recipe& recipe, const std::vector<std::span<const Site>>& groups,
                                          const Subject& subject, std::vector<std::string>& warnings);

// Removes from each treatment the steps that its site does not allow, and warns where a user would miss them.
void settle_steps(Plan& plan, const Storage& storage, const Inventory& inventory);

// The plan must already have its decisions.
Exclusions list_exclusions(const Plan& plan, const Model& model, const Inventory& inventory);

}  // namespace tare
