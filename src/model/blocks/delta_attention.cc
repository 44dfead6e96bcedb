#include "model/blocks/delta_attention.h"

#include "kernels/delta_rule.h"
#include "model/blocks/recurrence.h"
#include "model/pass.h"

namespace tare {
namespace {

struct DeltaAttentionParts {
  int64_t inner;
  Recurrence recurrence;
  Site inputs;  // vLLM fuses the two small linears with the queries, keys and values, so they share their format.
  Site decays;
  Site narrow_gates;
  Site gates;
  Site output;

  DeltaAttentionParts(const DeltaAttention& block, const Scope& scope)
      : inner(block.heads * block.size),
        recurrence{.channels = 3 * inner,
                   .controls = block.heads + inner,
                   .taps = block.taps,
                   .activation = block.activation,
                   .state_rows = inner,
                   .state_cols = block.size,
                   .modules = {"q_conv1d", "k_conv1d", "v_conv1d"}},
        inputs{
            .role = Role::kAttention,
            .linears = {scope.linear("q_proj", inner, scope.width), scope.linear("k_proj", inner, scope.width),
                        scope.linear("v_proj", inner, scope.width), scope.linear("f_a_proj", block.size, scope.width),
                        scope.linear("b_proj", block.heads, scope.width)},
            .fused_module = scope.name("in_proj_qkvgfab")},
        decays{Role::kSteering, {scope.linear("f_b_proj", inner, block.size)}},
        narrow_gates{.role = Role::kSteering,
                     .linears = {scope.linear("g_a_proj", block.size, scope.width)},
                     .split = Split::kNone},
        gates{Role::kSteering, {scope.linear("g_b_proj", inner, block.size)}},
        output{.role = Role::kAttention,
               .linears = {scope.linear("o_proj", scope.width, inner)},
               .split = Split::kInputs} {}
};

}  // namespace

void DeltaAttention::declare(const Scope& scope, Inventory& inventory) const {
  const DeltaAttentionParts parts(*this, scope);
  inventory.add(parts.inputs, scope.input);
  inventory.add(parts.decays);
  inventory.add(parts.narrow_gates, scope.input);
  inventory.add(parts.gates);
  parts.recurrence.declare(scope, inventory);
  inventory.parameters.push_back({scope.name("dt_bias"), {parts.inner}, true});
  inventory.parameters.push_back({scope.name("A_log"), {1, 1, heads, 1}, true});
  norm.declare(scope, size, inventory);
  inventory.add(parts.output, norm.absorber_of_heads(scope, heads, size));
  inventory.head_counts.push_back({heads, 1});
}

void DeltaAttention::forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out) const {
  const DeltaAttentionParts parts(*this, scope);
  const Range queries{0, parts.inner};
  const Range keys{queries.end(), parts.inner};
  const Range values{keys.end(), parts.inner};
  const Range beta{0, heads};
  const Range dt{heads, parts.inner};
  Pass::Scratch scratch(pass);
  const Matrix inputs = scratch.matrix(in.rows, values.end() + dt.end());
  const Matrix controls = inputs.with_cols({values.end(), dt.end()});
  const Matrix narrow = scratch.matrix(in.rows, size);
  pass.project(
      parts.inputs, in,
      {inputs.with_cols(queries), inputs.with_cols(keys), inputs.with_cols(values), narrow, controls.with_cols(beta)});
  pass.project(parts.decays, narrow, {controls.with_cols(dt)});

  const DeltaRule rule{.key_heads = heads,
                       .a_log = pass.weights().values(scope.name("A_log")),
                       .dt_bias = pass.weights().values(scope.name("dt_bias"))};
  const auto scan_rows = [&](ConstMatrix own, Matrix rows, Matrix state) {
    apply_delta_rule(rule, {rows.with_cols(queries), rows.with_cols(keys), own.with_cols(beta), own.with_cols(dt)},
                     rows.with_cols(values), state);
  };
  const Matrix mixed = scratch.matrix(in.rows, values.end());
  parts.recurrence.run(scope, pass, batch, scan_rows, inputs, mixed);
  norm.apply(scope, size, pass, mixed.with_cols(values));
  const Matrix gates = inputs.with_cols(queries);
  pass.project(parts.narrow_gates, in, {narrow});
  pass.project(parts.gates, narrow, {gates});
  apply_sigmoid_gates(gates, mixed.with_cols(values));
  pass.project(parts.output, mixed.with_cols(values), {out});
}

}  // namespace tare
