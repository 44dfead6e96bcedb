// What a model is made of, as its blocks declare it from the config alone.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "base/error.h"
#include "model/absorber.h"

namespace tare {

enum class Role : uint8_t {
  kAttention,
  kLatentAttention,
  kMlp,
  kExpert,  // This is a routed expert. A shared expert is an MLP.
  // The rest stay floats, except for a head that a recipe names.
  kRouter,    // This also covers other linears that engines always build unquantized and whose outputs are compared.
  kSteering,  // This small linear gates or selects. Engines would load it quantized, so it is listed as excluded.
  kAbsorbed,  // Engines take it apart and fold it into other products while loading.
  kEmbedding,
  kHead,
};

constexpr bool is_quantizable(Role role) { return role <= Role::kExpert; }

// How tensor parallelism splits a linear: by outputs (column-parallel), by inputs (row-parallel) or not at all.
enum class Split : uint8_t { kOutputs, kInputs, kNone };

// A site is a group of linears that read the same input, such as q_proj, k_proj and v_proj, or a single linear such as
// down_proj. It is the unit of quantization: its linears have one Hessian and, because engines fuse them, one format
// and the same static scales.
struct Site {
  Role role;
  std::vector<MatrixSpec> linears;
  bool bias = false;
  std::string fused_module;  // This is the engines' name for the group, if it has several members.
  Split split = Split::kOutputs;
  // In a routed expert, this is the module that engines make of all the layer's experts. They share a format, and their
  // sites with the same split share an input scale.
  std::string experts_module;
  bool unclear = false;     // The site was inferred from a name that does not say what it is.
  SharedAbsorber absorber;  // This is null if nothing can absorb a scale of the input.
  // Input channel i depends only on output i of the site before (of both gate and up), as in an MLP.
  bool elementwise = false;
  // A member that engines build from another's tensors. It has none of its own, but their lists have to name it.
  std::string unstored_member;

  // Names what engines hold as one layer: the fused group, or all of a layer's experts.
  const std::string& unit() const { return experts_module.empty() ? linears[0].module : experts_module; }
  int64_t weight_count() const {
    int64_t count = 0;
    for (const MatrixSpec& linear : linears) count += linear.rows * linear.cols;
    return count;
  }
};

// Returns the absorber that consists of one linear's outputs, from `first_row` on.
inline Absorber rows_of(const Site& site, size_t member, int64_t first_row) {
  const MatrixSpec& linear = site.linears[member];
  return {.tensor = linear.weight_name(),
          .bias = site.bias ? linear.name("bias") : "",
          .linear = linear,
          .first_row = first_row};
}

// Describes a layer's routed experts, so that a reader can find them in a checkpoint that stores them in another form.
struct ExpertGroup {
  std::string module;
  int64_t count = 0;
  int64_t width = 0;  // This is the width of an expert's input and output.
  int64_t inner_width = 0;
  bool stacked = false;            // All the experts are stored in two tensors, and not as modules of their own.
  std::vector<std::string> parts;  // These name a separate expert's modules: any gate, then up, then down.
  bool alternating = false;        // In a stack, the gate's rows alternate with up's.
};

struct HeadCounts {
  int64_t queries;
  int64_t keys;  // Engines replicate KV heads when there are more ranks than heads.
};

inline constexpr size_t kMaxTensors = 500'000;

struct Parameter {
  std::string name;
  Shape shape;
  bool f32 = false;                  // It is published as F32, whatever the model's type.
  std::optional<float> gain_offset;  // Only a norm's gain has one; see Norm.
  bool indexes = false;              // It holds integers, and not floats.
};

// The stored tensors that are not parameters of the model.
struct Leftovers {
  std::vector<std::string> buffers;
  std::vector<std::string> carried;
  std::vector<std::string> unknown;
};

struct Inventory {
  std::vector<Parameter> parameters;  // These are all the tensors that must be stored, in the model's order.
  std::vector<Site> sites;
  std::vector<CacheSpec> caches;
  std::vector<ExpertGroup> expert_groups;
  std::vector<HeadCounts> head_counts;
  std::vector<std::string> buffers;  // Some checkpoints store these tensors, which the model does not need.
  // These are stored beside the decoder and never run, like a vision tower or an MTP layer. They are copied, and listed
  // as excluded.
  std::vector<std::string> carried_modules;
  std::vector<std::string> adapters;  // A tensor is copied if its name has one of these parts, such as lora_A.
  bool carries_the_rest = false;      // The architecture was inferred, so other tensors are expected and copied.
  // These stay floats and are listed as excluded, since engines build them as linears.
  std::vector<std::string> convolutions;
  bool split_stacks = false;  // The family stacks its experts, but here each has its own tensors.
  // These count the F32 values in a sequence's state. The map's key is the attention window, or 0 for none.
  std::map<int64_t, int64_t> state_per_token;
  int64_t state_per_sequence = 0;

  void add(Site site, SharedAbsorber absorber = nullptr);
  void add(const MatrixSpec& table) { parameters.push_back({table.weight_name(), table.stored_shape()}); }

  int64_t parameter_count() const;
  // Reports each parameter that the source does not have as floats of the right shape.
  void check_in(const WeightSource& source, const Complain& complain) const;
  bool names_adapter(const std::string& tensor) const;
  Leftovers leftovers(const WeightSource& source) const;
};

inline std::string parent_of(const std::string& name) { return name.substr(0, name.rfind('.')); }
inline std::string leaf_of(const std::string& name) { return name.substr(name.rfind('.') + 1); }

inline bool is_under(std::string_view name, std::string_view module) {
  return name.size() > module.size() && name.starts_with(module) && name[module.size()] == '.';
}

// A block's place in the model, from which its tensors get their names.
struct Scope {
  std::string prefix;
  int64_t width = 0;     // This is the width of the residual stream.
  SharedAbsorber input;  // While the block is declared, this can absorb a scale of its input.

  std::string name(std::string_view leaf) const;
  Scope operator/(std::string_view module) const { return {name(module), width, input}; }
  MatrixSpec linear(std::string_view module, int64_t outputs, int64_t inputs, bool transposed = false) const {
    return {name(module), outputs, inputs, transposed};
  }
};

}  // namespace tare
