#include "model/blocks/delta_net.h"

#include <initializer_list>

#include "kernels/delta_rule.h"
#include "kernels/gather.h"
#include "model/blocks/recurrence.h"
#include "model/pass.h"

namespace tare {
namespace {

// The block's sites and recurrence, with one layer's names.
struct DeltaNetParts {
  int64_t key_width;
  int64_t value_width;
  Recurrence recurrence;
  Site inputs{Role::kAttention};
  Site controls{Role::kSteering};
  Site output;

  DeltaNetParts(const DeltaNet& block, const Scope& scope)
      : key_width(block.key_heads * block.key_size),
        value_width(block.value_heads * block.value_size),
        recurrence{.channels = (2 * key_width) + value_width,
                   .controls = 2 * block.value_heads,
                   .taps = block.taps,
                   .activation = block.activation,
                   .state_rows = block.value_heads * block.key_size,
                   .state_cols = block.value_size},
        output{.role = Role::kAttention,
               .linears = {scope.linear("out_proj", scope.width, value_width)},
               .split = Split::kInputs} {
    const auto linear = [&](std::string_view module, int64_t outputs) {
      return scope.linear(module, outputs, scope.width);
    };
    if (block.interleaved) {
      inputs.linears = {linear("in_proj_qkvz", recurrence.channels + value_width)};
      controls.linears = {linear("in_proj_ba", recurrence.controls)};
      return;
    }
    inputs.linears = {linear("in_proj_qkv", recurrence.channels), linear("in_proj_z", value_width)};
    inputs.fused_module = scope.name("in_proj_qkvz");
    controls.linears = {linear("in_proj_b", block.value_heads), linear("in_proj_a", block.value_heads)};
    controls.fused_module = scope.name("in_proj_ba");
  }
};

// Projects with the site's one linear and splits the result into `outs`. Each group of its outputs holds an equal share
// of each of them, in order.
void project_interleaved(const Site& site, int64_t groups, Pass& pass, ConstMatrix in,
                         std::initializer_list<Matrix> outs) {
  Pass::Scratch scratch(pass);
  const Matrix all = scratch.matrix(in.rows, site.linears[0].rows);
  pass.project(site, in, {all});
  int64_t first = 0;
  for (const Matrix& out : outs) {
    const int64_t share = out.cols / groups;
    copy_heads(groups, {all.with_cols({first, share}), all.cols / groups}, {out.with_cols({0, share}), share});
    first += share;
  }
}

}  // namespace

void DeltaNet::declare(const Scope& scope, Inventory& inventory) const {
  const DeltaNetParts parts(*this, scope);
  inventory.add(parts.inputs, scope.input);
  inventory.add(parts.controls, scope.input);
  parts.recurrence.declare(scope, inventory);
  for (const char* name : {"dt_bias", "A_log"}) inventory.parameters.push_back({scope.name(name), {value_heads}});
  norm.declare(scope, value_size, inventory);
  inventory.add(parts.output, norm.absorber_of_heads(scope, value_heads, value_size));
  inventory.head_counts.push_back({key_heads, 1});
}

void DeltaNet::forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out) const {
  const DeltaNetParts parts(*this, scope);
  const int64_t channels = parts.recurrence.channels;
  const Range queries{0, parts.key_width};
  const Range keys{parts.key_width, parts.key_width};
  const Range values{keys.end(), parts.value_width};
  Pass::Scratch scratch(pass);
  const Matrix inputs = scratch.matrix(in.rows, channels + parts.recurrence.controls);
  const Matrix gates = scratch.matrix(in.rows, parts.value_width);
  const Matrix beta = inputs.with_cols({channels, value_heads});
  const Matrix dt = inputs.with_cols({channels + value_heads, value_heads});
  if (interleaved) {
    project_interleaved(parts.inputs, key_heads, pass, in,
                        {inputs.with_cols(queries), inputs.with_cols(keys), inputs.with_cols(values), gates});
    project_interleaved(parts.controls, key_heads, pass, in, {beta, dt});
  } else {
    pass.project(parts.inputs, in, {inputs.with_cols({0, channels}), gates});
    pass.project(parts.controls, in, {beta, dt});
  }

  const DeltaRule rule{.key_heads = key_heads,
                       .a_log = pass.weights().values(scope.name("A_log")),
                       .dt_bias = pass.weights().values(scope.name("dt_bias"))};
  const auto scan_rows = [&](ConstMatrix controls, Matrix rows, Matrix state) {
    apply_delta_rule(rule,
                     {.queries = rows.with_cols(queries),
                      .keys = rows.with_cols(keys),
                      .beta = controls.with_cols({0, value_heads}),
                      .dt = controls.with_cols({value_heads, value_heads})},
                     rows.with_cols(values), state);
  };
  const Matrix mixed = scratch.matrix(in.rows, channels);
  parts.recurrence.run(scope, pass, batch, scan_rows, inputs, mixed);
  norm.apply(scope, value_size, pass, mixed.with_cols(values));
  activate_gated(Activation::kSilu, gates, mixed.with_cols(values));
  pass.project(parts.output, gates, {out});
}

}  // namespace tare
