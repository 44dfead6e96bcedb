// What a model is made of, as its blocks declare it from the config alone.
#pragma once

#include <cstdint>
#include <map>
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
  kExpert,  // A routed one; a shared expert is an MLP.
  // The rest stay floats, except for a head that a recipe names.
  kRouter,    // Or another linear that engines always build unquantized, and whose outputs are compared.
  kSteering,  // A small one that gates or selects. Engines would take it quantized, so it is listed as excluded.
  kAbsorbed,  // Engines take it apart and fold it into other products while loading.
  kEmbedding,
  kHead,
};

constexpr bool is_quantizable(Role role) { return role <= Role::kExpert; }

// How tensor parallelism shares a linear out.
enum class Split : uint8_t { kOutputs, kInputs, kNone };

// The linears that read one input. Engines fuse them, so they share a format and their static scales.
struct Site {
  Role role;
  std::vector<MatrixSpec> linears;
  bool bias = false;
  std::string fused_module;  // What engines call the group, if it has several members.
  Split split = Split::kOutputs;
  // For an expert: the module that engines make of all the layer's experts. They share a format, and the sites with
  // the same split share an input scale.
  std::string experts_module;
  bool unclear = false;     // It is inferred, from a name that does not say what it is.
  SharedAbsorber absorber;  // Null where nothing can absorb a divisor of the input.
  // Its input i is made only from row i of each run of as many rows in the site before it, as in an MLP.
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

// The outputs of one of the site's linears, from a row on.
inline Absorber rows_of(const Site& site, size_t member, int64_t first_row) {
  const MatrixSpec& linear = site.linears[member];
  return {.tensor = linear.weight_name(),
          .bias = site.bias ? linear.name("bias") : "",
          .linear = linear,
          .first_row = first_row};
}

// A layer's routed experts, each an MLP, for a reader that has to find them in another form.
struct ExpertGroup {
  std::string module;
  int64_t count = 0;
  int64_t width = 0;  // Of an expert's input and output.
  int64_t inner_width = 0;
  bool stacked = false;            // Else each has its own modules, with these names:
  std::vector<std::string> parts;  // any gate, up and down.
  bool alternating = false;        // In a stack, the gate's rows alternate with up's.
};

struct HeadCounts {
  int64_t queries;
  int64_t keys;  // Engines repeat these where there are more ranks.
};

inline constexpr size_t kMaxTensors = 500'000;

struct Parameter {
  std::string name;
  Shape shape;
  bool f32 = false;  // Published as F32, whatever the model's type.
};

// The stored tensors that are no parameters.
struct Leftovers {
  std::vector<std::string> buffers;
  std::vector<std::string> carried;
  std::vector<std::string> unknown;
};

struct Inventory {
  std::vector<Parameter> parameters;  // Every tensor that must be stored, in the model's order.
  std::vector<Site> sites;
  std::vector<CacheSpec> caches;
  std::vector<ExpertGroup> expert_groups;
  std::vector<HeadCounts> head_counts;
  std::vector<std::string> buffers;  // Tensors that some checkpoints store, although the model needs none.
  // Stored beside the decoder and never run, such as a vision tower or an MTP layer: copied, and listed as excluded.
  std::vector<std::string> carried_modules;
  std::vector<std::string> adapters;      // Parts of a name that mark a tensor as one to copy, such as lora_A.
  bool carries_the_rest = false;          // It is inferred, so other tensors are to be expected.
  std::vector<std::string> convolutions;  // Kept, and listed as excluded, since engines build them as linears.
  bool split_stacks = false;              // The family stacks its experts, but here each has its own tensors.
  // The F32 values that a sequence's state holds. Those per token are by how far back they are kept; 0 for ever.
  std::map<int64_t, int64_t> state_per_token;
  int64_t state_per_sequence = 0;

  void add(Site site, SharedAbsorber absorber = nullptr);
  void add(const MatrixSpec& table) { parameters.push_back({table.weight_name(), table.stored_shape()}); }

  // Complains of each parameter that the source does not have as floats of its shape.
  void check_in(const WeightSource& source, const Complain& complain) const;
  bool names_adapter(const std::string& tensor) const;
  Leftovers leftovers(const WeightSource& source) const;
};

inline std::string parent_of(const std::string& name) { return name.substr(0, name.rfind('.')); }
inline std::string leaf_of(const std::string& name) { return name.substr(name.rfind('.') + 1); }

inline bool is_under(std::string_view name, std::string_view module) {
  return name.size() > module.size() && name.starts_with(module) && name[module.size()] == '.';
}

// Where in the model a block stands.
struct Scope {
  std::string prefix;
  int64_t width = 0;     // Of the residual stream.
  SharedAbsorber input;  // Of the block's input, while it is being declared.

  std::string name(std::string_view leaf) const;
  Scope operator/(std::string_view module) const { return {name(module), width, input}; }
  MatrixSpec linear(std::string_view module, int64_t outputs, int64_t inputs, bool transposed = false) const {
    return {name(module), outputs, inputs, transposed};
  }
};

}  // namespace tare
