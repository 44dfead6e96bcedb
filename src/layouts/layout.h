// A layout is a way to store a quantized model on disk. It alone knows its tensors' names, their packing and its config
// files. To add one, derive from Layout in a file of this folder and add a row to layouts.inc.
#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "io/json.h"
#include "io/tensor_set.h"
#include "layouts/declaration.h"
#include "layouts/part.h"
#include "plan/plan.h"

namespace tare {

struct PackedLinear;

inline constexpr const char* kNoStacks = "it has no form for stacked experts";

struct ConfigFile {
  std::string name;
  std::string text;
};

// What `inspect`, `verify` and the readers need to know of a layout, as data.
struct LayoutTraits {
  using Names = std::vector<std::string_view>;

  std::string_view name;
  std::string_view codes = "weight";  // The last part of the name of a tensor of packed codes.
  std::string_view once_per_linear;   // Each quantized linear has exactly one tensor whose name ends in this.
  Names companions;                   // Endings of the names of tensors that mean nothing without codes.
  std::string_view unused_zeros;      // The companion that writers may leave, all zero, beside a symmetric scheme.
  Names telltales;                    // Endings that identify the layout where no config does.
  int telltale_rank = 0;              // Where several layouts' telltales occur, the highest rank wins.

  Names config_files;               // The files beside config.json that declare its quantization.
  bool prefers_own_file = false;    // Those files say more than config.json, and are followed before it.
  Names recipe_files;               // Files that its tools leave behind, and that nothing reads.
  bool lists_exclusions = true;     // Its config can name the layers that stay floats.
  bool has_signed_scales = true;    // Some of its writers store negative scales for integers on purpose.
  bool keeps_stock_config = false;  // Named by --layout, it gets no key that makes an engine refuse it.
  bool is_written = true;           // Otherwise tare only reads it, and --layout does not take its name.
};

class Layout : public Storage {
 public:
  explicit Layout(LayoutTraits traits) : traits_(std::move(traits)) {}
  const LayoutTraits& traits() const { return traits_; }
  std::string_view name() const final { return traits_.name; }

  std::string objection(const Site& /*site*/, const MatrixSpec& linear, const Scheme& /*scheme*/) const override {
    return linear.stacked > 0 && !stacks_experts() ? kNoStacks : "";
  }

  // Lists the tensors that store one quantized linear, the codes first. Shards hold them in this order.
  virtual std::vector<Part> parts(const LinearForm& linear) const = 0;
  // Returns the tensors of the keys' scale and of the values'.
  virtual std::array<TensorInfo, 2> cache_scales(const CacheSpec& cache, DType float_type) const;
  // Whether experts stay stacked in the families that stack them.
  virtual bool stacks_experts() const { return false; }
  // Whether every writer stores the pre-scales that pre_scale() calls kAlways, so that a missing one is a fault.
  virtual bool requires_pre_scale(const Site& /*site*/, const Scheme& /*scheme*/, bool is_known_family) const {
    return is_known_family;
  }

  // These two read a config file. `entry` is the object in it that holds the settings.
  virtual bool recognizes(const Field& entry) const = 0;
  virtual void read(const Field& entry, Declaration& declaration) const = 0;
  // Completes a declaration with what only the tensors reveal.
  virtual void adapt(Declaration& /*declaration*/, TensorSet& /*tensors*/) const {}
  // Takes a linear whose tensors do not read as the grids of parts(), and gives it a size if it has none. Returns
  // false, having done nothing, for any other.
  virtual bool claim_irregular(PackedLinear& /*linear*/, TensorSet& /*tensors*/, const Complain& /*complain*/) const {
    return false;
  }
  // Config files that name layouts of one family do not contradict each other.
  virtual std::string_view family() const { return name(); }
  // Whether `other`, in another layout's terms, describes the same tensors as `own`.
  virtual bool is_restated_by(const Declaration& /*own*/, const Declaration& /*other*/) const { return false; }
  // Words to follow a scheme's description, for a variant that config files have to agree on.
  virtual std::string_view variant_note(std::string_view /*variant*/) const { return ""; }

  // Returns config.json's quantization_config, or null to write none.
  virtual Json config_entry(const Plan& plan) const = 0;
  virtual std::vector<ConfigFile> own_files(const Plan& /*plan*/) const { return {}; }
  // Returns the `quant_algo` under which a scheme is reported.
  virtual std::string label(const Scheme& scheme) const { return scheme.name; }

 private:
  LayoutTraits traits_;
};

#define TARE_LAYOUT(name) const Layout& name##_layout();
#include "layouts/layouts.inc"
#undef TARE_LAYOUT

// The layout of an FP8 or NVFP4 job that names no layout, target or GPU, and the first choice for a mix of schemes.
inline const Layout& default_layout() { return modelopt_layout(); }
// The layouts come in the order of layouts.inc.
std::span<const Layout* const> all_layouts();
// Ignores letter case, and returns null unless the name is that of a layout that tare writes.
const Layout* find_layout(std::string_view name);
std::string layout_names(bool with_unwritten = false);
// The names that any layout has in one of its traits' lists, each once.
LayoutTraits::Names names_in_all_layouts(LayoutTraits::Names LayoutTraits::* list);
// Whether a file beside config.json describes a quantization, and so is not carried into another.
bool is_quantization_file(std::string_view name);

// What the names of tensors tell where no config describes them.
struct LayoutGuess {
  const Layout* layout = nullptr;  // Null if several layouts use these names.
  int64_t linears = 0;             // How many are quantized.
};
LayoutGuess guess_layout(std::span<const TensorInfo> tensors);

// Builds the `quantization` object of hf_quant_config.json. Reports describe every layout in that form.
Json describe_quantization(const Plan& plan, const Layout& layout);

// The rest is shared by the layouts' own files.
std::string quant_method(const Field& entry);  // In lower case; empty if it is not given.
std::string escaped_for_regex(std::string_view name);
// Returns the excluded linears, followed by the modules that are excluded whole.
std::vector<std::string> excluded_names(const Plan& plan);

}  // namespace tare
