#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/json.h"
#include "io/tensor_set.h"
#include "layouts/declaration.h"
#include "layouts/part.h"
#include "plan/plan.h"

namespace tare {

struct ConfigFile {
  std::string name;
  std::string text;
};

// A way to store a quantized model. It alone knows the names, the packing and the config files.
class Layout : public Storage {
 public:
  // In the order in which they are split into shards, the codes first.
  virtual std::vector<Part> parts(const LinearForm& linear) const = 0;
  // The keys' scale and the values'.
  virtual std::array<TensorInfo, 2> cache_scales(const CacheSpec& cache, DType float_type) const;
  // Whether experts stay stacked in the families that stack them.
  virtual bool stacks_experts() const { return false; }

  // `entry` is the object in a config file that holds the settings.
  virtual bool recognizes(const Field& entry) const = 0;
  virtual void read(const Field& entry, Declaration& declaration) const = 0;
  // Settles what only the tensors tell.
  virtual void adapt(Declaration& /*declaration*/, TensorSet& /*tensors*/) const {}

  // config.json's quantization_config, or null for none.
  virtual Json config_entry(const Plan& plan) const = 0;
  virtual std::vector<ConfigFile> own_files(const Plan& /*plan*/) const { return {}; }
  // The `quant_algo` that it is reported under.
  virtual std::string label(const Scheme& scheme) const { return scheme.name; }
};

const Layout& modelopt_layout();
const Layout& compressed_tensors_layout();
const Layout& awq_layout();
const Layout& llm_awq_layout();
const Layout& gptq_layout();
const Layout& fp8_layout();
const Layout& mxfp4_layout();
const Layout& plain_layout();

// In the order in which they are tried for a job that names none.
std::span<const Layout* const> all_layouts();
// In any letter case. Null for an unknown name.
const Layout* find_layout(std::string_view name);
std::string layout_names();

// The `quantization` object of hf_quant_config.json, which also describes the other layouts in reports.
Json describe_quantization(const Plan& plan, const Layout& layout);

// For layouts to share.
std::string quant_method(const Field& entry);  // In lower case; empty if it is not given.
std::string escaped_for_regex(std::string_view name);
// The excluded linears, and the modules that are excluded whole.
std::vector<std::string> excluded_names(const Plan& plan);
inline constexpr const char* kNoStacks = "it has no form for stacked experts";

}  // namespace tare
