// Names each block's tensors as llama.cpp does, and says which rows they are made of.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "base/lists.h"
#include "gguf/stored_model.h"
#include "model/blocks/after_experts.h"
#include "model/blocks/attention.h"
#include "model/blocks/delta_attention.h"
#include "model/blocks/delta_net.h"
#include "model/blocks/experts.h"
#include "model/blocks/latent_attention.h"
#include "model/blocks/layer_input.h"
#include "model/blocks/mamba.h"
#include "model/blocks/projection.h"
#include "model/blocks/short_convolution.h"

namespace tare {
namespace {

using IndexMap = GgufPiece::IndexMap;

// Some outputs of a module, which are rows of its weight and of any bias.
struct Outputs {
  std::string module;
  int64_t count = 0;  // 0 stands for all.
  IndexMap row_of;
  double scale = 1;
  double input_scale = 1;  // This multiplies only the weight.
};

IndexMap from_row(int64_t first) {
  return first == 0 ? IndexMap() : [first](int64_t row) { return first + row; };
}

// Takes `run` rows from `first` on in each group of `stride`.
IndexMap in_groups(int64_t first, int64_t run, int64_t stride) {
  return [=](int64_t row) { return (row / run * stride) + first + (row % run); };
}

// Alternates between the two halves of each head.
IndexMap pairs_side_by_side(int64_t first, int64_t size) {
  return [=](int64_t row) { return first + (row / size * size) + (row % 2 * (size / 2)) + (row % size / 2); };
}

// The value heads of one key head follow each other in the source. In llama.cpp they take turns with the others'.
IndexMap tiled_heads(const DeltaNet& block, int64_t first, int64_t size) {
  if (block.key_heads == block.value_heads) return {};
  return [=, groups = block.key_heads, each = block.value_heads / block.key_heads](int64_t row) {
    if (row < first) return row;
    const int64_t head = (row - first) / size;
    return first + (((head % groups * each) + (head / groups)) * size) + ((row - first) % size);
  };
}

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

// Whether llama-quantize would round the tensor.
bool is_rounded_by_llama_cpp(std::string_view name, const Shape& shape) {
  const auto is_in_name = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
  return element_count(shape) > shape.back() && name.ends_with(".weight") &&
         std::ranges::none_of(std::initializer_list<std::string_view>{"_norm.", "ffn_gate_inp.", "position_embd",
                                                                      "per_layer_model_proj", "conv1d", ".conv."},
                              is_in_name);
}

class TensorTable {
 public:
  TensorTable(const GgufArchitecture& architecture, const Model& model, const StoredModel* stored,
              std::vector<GgufEntry>& entries)
      : architecture_(architecture), model_(model), stored_(stored), entries_(entries) {
    const Inventory inventory = model.inventory();
    for (const Parameter& parameter : inventory.parameters) parameters_.emplace(parameter.name, parameter);
    for (const Site& site : inventory.sites) {
      for (const MatrixSpec& linear : site.linears)
        parameters_.at(linear.weight_name()).shape = {linear.rows, linear.cols};
    }
  }

  void add_model() {
    const Scope root{model_.prefix};
    const bool folds = architecture_.has(GgufArchitecture::kFoldsScales);
    const double embedding_scale = folds ? model_.embedding_scale : 1;
    const double logit_scale = folds ? model_.logit_scale : 1;
    add_module("token_embd", {{.module = root.name(model_.embedding), .scale = embedding_scale}});
    add_modules(root, {{"position_embd", model_.position_embedding},
                       {"per_layer_token_embd", "embed_tokens_per_layer"},
                       {"per_layer_model_proj", "per_layer_model_projection"},
                       {"per_layer_proj_norm", "per_layer_projection_norm"}});
    for (size_t index = 0; index < model_.layers.size(); ++index) {
      prefix_ = fmt::format("blk.{}.", index);
      for (const Branch& branch : model_.layers[index]) add_branch(branch, model_.layer_scope(index));
    }
    prefix_.clear();
    const bool has_head = !model_.tied || is_stored("output", architecture_.has(GgufArchitecture::kOwnHead));
    add_module("output_norm", {{.module = root.name(model_.final_norm.module),
                                .scale = has_head ? 1 : logit_scale / embedding_scale}});
    if (has_head) add_module("output", {{.module = model_.head().module, .scale = logit_scale}});
  }

 private:
  // Whether the files have this module in the current layer. A model that is to be written has it if it `is_usual`.
  bool is_stored(std::string_view name, bool is_usual) const {
    return stored_ != nullptr ? stored_->find(fmt::format("{}{}.weight", prefix_, name)) != nullptr : is_usual;
  }

  const Shape& shape_of(const std::string& tensor) const { return parameters_.at(tensor).shape; }

  GgufPiece piece_of(const std::string& tensor, IndexMap row_of = {}, double scale = 1) const {
    GgufPiece piece{.tensor = tensor,
                    .rows = shape_of(tensor)[0],
                    .row_of = std::move(row_of),
                    .factor = static_cast<float>(scale)};
    const float offset = parameters_.at(tensor).gain_offset.value_or(0);
    if (offset == 0) return piece;
    piece.to_stored = [=](float value) { return value + offset; };
    piece.from_stored = [=](float value) { return value - offset; };
    return piece;
  }

  void add(std::string_view name, Shape shape, std::vector<GgufPiece> pieces) {
    const auto& [usual, own] = architecture_.renamed;
    std::string full = fmt::format("{}{}", prefix_, name == usual ? own : name);
    // Converters differ in the axes of size 1 that they keep.
    const Shape* given = stored_ != nullptr ? stored_->find(full) : nullptr;
    if (given != nullptr && without_ones(*given) == without_ones(shape)) shape = *given;
    const bool is_matrix = is_rounded_by_llama_cpp(full, shape);
    entries_.push_back({std::move(full), std::move(shape), is_matrix, std::move(pieces)});
  }

  // Adds a whole tensor, if the model has it. An empty shape stands for a vector.
  void add_tensor(std::string_view name, const std::string& tensor, Shape shape = {}, IndexMap row_of = {}) {
    if (!parameters_.contains(tensor)) return;
    if (shape.empty()) shape = {element_count(shape_of(tensor))};
    add(name, std::move(shape), {piece_of(tensor, std::move(row_of))});
  }

  // Joins the outputs, in a weight and a bias if the model has those. A stack has a first axis for its experts.
  void add_module(std::string_view name, const std::vector<Outputs>& parts, int64_t experts = 0) {
    for (const std::string suffix : {".weight", ".bias"}) {
      if (!parameters_.contains(parts[0].module + suffix)) continue;
      Shape shape = shape_of(parts[0].module + suffix);
      shape[0] = 0;
      std::vector<GgufPiece> pieces;
      for (const Outputs& part : parts) {
        const double scale = part.scale * (suffix == ".weight" ? part.input_scale : 1);
        GgufPiece& piece = pieces.emplace_back(piece_of(part.module + suffix, part.row_of, scale));
        if (part.count > 0) piece.rows = part.count;
        shape[0] += piece.rows;
      }
      if (experts > 0) {
        shape[0] /= experts;
        shape.insert(shape.begin(), experts);
      }
      add(fmt::format("{}{}", name, suffix), std::move(shape), std::move(pieces));
    }
  }

  // Each pair is llama.cpp's name for a module, and the module's own, which may be empty.
  void add_modules(const Scope& scope, std::initializer_list<std::pair<std::string_view, std::string_view>> names) {
    for (const auto& [name, module] : names) {
      if (!module.empty()) add_module(name, {{scope.name(module)}});
    }
  }

  void add_branch(const Branch& branch, const Scope& layer) {
    const Block& block = branch.block;
    const bool is_mlp =
        block.as<Mlp>() != nullptr || block.as<Experts>() != nullptr || block.as<MlpBesideExperts>() != nullptr;
    const char* output_norm = is_mlp ? "post_ffw_norm" : "post_attention_norm";
    add_modules(layer, {{is_mlp ? "ffn_norm" : "attn_norm", branch.norm.module}});
    add_if_any<Attention, LatentAttention, Mlp, Experts, MlpBesideExperts, LatentUpProjection, Projection, LayerInput,
               Mamba, DeltaNet, DeltaAttention, ShortConvolution>(branch, block.scope_in(layer));
    add_modules(layer, {{block.as<LayerInput>() != nullptr ? "post_norm" : output_norm, branch.output_norm.module}});
    if (!branch.sum_gain.empty()) add_tensor("layer_output_scale.weight", layer.name(branch.sum_gain));
  }

  template <class... Kinds>
  void add_if_any(const Branch& branch, const Scope& scope) {
    input_scale_ = branch.input_scale;
    output_scale_ = branch.output_scale;
    ((branch.block.as<Kinds>() != nullptr ? add_block(*branch.block.as<Kinds>(), scope) : void()), ...);
  }

  void add_block(const Attention& block, const Scope& scope) {
    const bool is_fused = block.input_modules.size() == 1;
    const bool permutes = architecture_.has(GgufArchitecture::kPermutes);
    std::vector<Outputs> parts;
    int64_t first = 0;
    for (const int64_t heads : {block.heads.queries * (block.gated ? 2 : 1), block.heads.keys, block.heads.keys}) {
      const size_t index = parts.size();
      parts.push_back({.module = scope.name(block.input_modules[is_fused ? 0 : index]),
                       .count = heads * block.heads.size,
                       .row_of = permutes && index < 2 ? pairs_side_by_side(first, block.heads.size) : from_row(first),
                       .scale = index == 1 ? block.key_scale : 1,
                       .input_scale = input_scale_});
      if (is_fused) first += parts.back().count;
    }
    if (is_stored("attn_qkv", is_fused)) {
      if (is_fused && !permutes) parts = {Outputs{parts[0].module}};
      add_module("attn_qkv", parts);
    } else {
      add_module("attn_q", {parts[0]});
      add_module("attn_k", {parts[1]});
      add_module("attn_v", {parts[2]});
    }
    add_module("attn_output", {{.module = scope.name(block.output_module), .scale = output_scale_}});
    add_modules(scope, {{"attn_q_norm", block.query_norm.module}, {"attn_k_norm", block.key_norm.module}});
    add_tensor("attn_sinks.weight", scope.name("sinks"));
    if (block.cache_use == CacheUse::kBorrowed) add_unused_cache_modules();
  }

  // Some files keep the modules for a cache that the layer does not fill.
  void add_unused_cache_modules() {
    for (const std::string name : {"attn_k", "attn_v", "attn_k_norm"}) {
      if (is_stored(name, false)) add(name + ".weight", *stored_->find(prefix_ + name + ".weight"), {});
    }
  }

  void add_block(const LatentAttention& block, const Scope& scope) {
    add_modules(scope, {{"attn_q", "q_proj"},
                        {"attn_q_a", "q_a_proj"},
                        {"attn_q_a_norm", "q_a_layernorm"},
                        {"attn_q_b", "q_b_proj"},
                        {"attn_kv_a_mqa", "kv_a_proj_with_mqa"},
                        {"attn_kv_a_norm", "kv_a_layernorm"},
                        {"attn_output", "o_proj"},
                        {"indexer.attn_q_b", "indexer.wq_b"},
                        {"indexer.attn_k", "indexer.wk"},
                        {"indexer.k_norm", "indexer.k_norm"},
                        {"indexer.proj", "indexer.weights_proj"}});
    if (is_stored("attn_kv_b", false)) return add_modules(scope, {{"attn_kv_b", "kv_b_proj"}});
    const std::string module = scope.name("kv_b_proj");
    const int64_t stride = block.plain_size + block.value_size;
    std::vector<GgufPiece> keys(block.heads,
                                {.tensor = module + ".weight", .rows = block.plain_size, .transposed = true});
    for (int64_t head = 0; head < block.heads; ++head) keys[head].row_of = from_row(head * stride);
    add("attn_k_b.weight", {block.heads, block.latent_rank, block.plain_size}, std::move(keys));
    add_module("attn_v_b",
               {{module, block.heads * block.value_size, in_groups(block.plain_size, block.value_size, stride)}},
               block.heads);
  }

  // Returns the gate, if there is one, then up and then down.
  std::vector<Outputs> parts_of(const Mlp& block, const Scope& scope) const {
    const int64_t first = block.gated && block.input_modules.size() == 1 ? block.width : 0;
    std::vector<Outputs> parts{{scope.name(block.input_modules.back()), block.width, from_row(first)},
                               {.module = scope.name(block.output_module), .scale = output_scale_}};
    if (block.gated)
      parts.insert(parts.begin(), {scope.name(block.input_modules[0]), block.width, {}, block.gate_scale});
    return parts;
  }

  void add_block(const Mlp& block, const Scope& scope, const std::string& suffix = "") {
    const std::vector<Outputs> parts = parts_of(block, scope);
    if (architecture_.has(GgufArchitecture::kFusedMlp)) {
      add_module("ffn_up", {{parts[0].module}});
    } else {
      if (block.gated) add_module("ffn_gate" + suffix, {parts[0]});
      add_module("ffn_up" + suffix, {parts[parts.size() - 2]});
    }
    add_module("ffn_down" + suffix, {parts.back()});
  }

  void add_separate_experts(const Experts& block, const Scope& experts) {
    const auto add_stack = [&](std::string_view name, Range members) {
      std::vector<Outputs> all;
      for (int64_t expert = 0; expert < block.count; ++expert) {
        const std::vector<Outputs> parts = parts_of(block.expert, experts / std::to_string(expert));
        append(all, std::span(parts).subspan(members.first, members.count));
      }
      add_module(name, all, block.count);
    };
    const int64_t up = block.expert.gated ? 1 : 0;
    if (block.expert.gated && is_stored("ffn_gate_up_exps", architecture_.has(GgufArchitecture::kFusedExperts))) {
      add_stack("ffn_gate_up_exps", {0, 2});
    } else {
      if (block.expert.gated) add_stack("ffn_gate_exps", {0, 1});
      add_stack("ffn_up_exps", {up, 1});
    }
    add_stack("ffn_down_exps", {up + 1, 1});
  }

  // In these stacks the gate's rows alternate with up's.
  void add_stacked_experts(const Experts& block, const Scope& experts) {
    const auto add_stack = [&](const std::string& name, const char* stack, int64_t rows, const IndexMap& row_of) {
      const std::string weight = experts.name(stack);
      add(name + ".weight", {block.count, rows, shape_of(weight)[1]}, {{weight, block.count * rows, row_of}});
      add(name + ".bias", {block.count, rows},
          {{.tensor = weight + "_bias", .rows = block.count * rows, .row_of = row_of, .cols = 1}});
    };
    add_stack("ffn_gate_exps", "gate_up_proj", block.expert.width, in_groups(0, 1, 2));
    add_stack("ffn_up_exps", "gate_up_proj", block.expert.width, in_groups(1, 1, 2));
    add_stack("ffn_down_exps", "down_proj", model_.width, {});
  }

  void add_block(const Experts& block, const Scope& scope) {
    add_modules(scope, {{"ffn_gate_inp", block.router_module},
                        {"pre_ffw_norm_2", block.input_gain},
                        {"ffn_latent_down", "fc1_latent_proj"}});
    add_tensor("exp_probs_b.bias", scope.name(block.selection_bias));
    add_tensor("ffn_gate_inp.scale", scope.name("router.scale"));
    add_tensor("ffn_down_exps.scale", scope.name("router.per_expert_scale"));
    if (block.stacked) {
      add_stacked_experts(block, scope / "experts");
    } else {
      add_separate_experts(block, scope / "experts");
    }
    if (!block.shared) return;
    const Scope parent{block.shared_lies_beside ? parent_of(scope.prefix) : scope.prefix};
    add_block(*block.shared, parent / block.shared_module, "_shexp");
    add_tensor("ffn_gate_inp_shexp.weight", scope.name(block.shared_gate + ".weight"));
  }

  void add_block(const MlpBesideExperts& block, const Scope& scope) {
    add_block(block.mlp, scope / "mlp");
    add_modules(scope, {{"post_ffw_norm_1", block.mlp_norm.module}, {"post_ffw_norm_2", block.experts_norm.module}});
  }

  void add_block(const LatentUpProjection& /*block*/, const Scope& scope) {
    add_modules(scope, {{"ffn_latent_up", "fc2_latent_proj"}});
  }

  // llama.cpp has no such block in an MLP's place, so that name only appears in its refusal.
  void add_block(const Projection& block, const Scope& scope) {
    add_modules(scope, {{block.role == Role::kAttention ? "attn_output" : "ffn_linear", block.module}});
  }

  void add_block(const LayerInput& /*block*/, const Scope& scope) {
    add_modules(scope, {{"inp_gate", "per_layer_input_gate"}, {"proj", "per_layer_projection"}});
  }

  void add_convolution(const std::string& name, const std::string& module, IndexMap row_of = {}) {
    const Shape& shape = shape_of(module + ".weight");
    add_tensor(name + ".weight", module + ".weight", {shape[0], shape[2]}, std::move(row_of));
    add_tensor(name + ".bias", module + ".bias");
  }

  // llama.cpp stores each head's rate of decay, where the source has the logarithm of its negative.
  void add_decay(const Scope& scope, Shape shape, const IndexMap& row_of = {}) {
    GgufPiece piece = piece_of(scope.name("A_log"), row_of);
    piece.to_stored = [](float value) { return -std::exp(value); };
    piece.from_stored = [](float value) { return std::log(-value); };
    add("ssm_a", std::move(shape), {std::move(piece)});
    add_tensor("ssm_dt.bias", scope.name("dt_bias"), {}, row_of);
  }

  void add_block(const Mamba& block, const Scope& scope) {
    const int64_t inner = block.heads * block.head_size;
    const int64_t shared = block.groups * block.state_size;
    std::vector<Outputs> parts;
    int64_t first = 0;
    for (size_t index = 0; const int64_t count : {inner, inner, shared, shared, block.heads}) {
      const double scale = block.scales.at(index++);
      if (parts.empty() || parts.back().scale != scale) {
        parts.push_back({scope.name("in_proj"), 0, from_row(first), scale, input_scale_});
      }
      parts.back().count += count;
      first += count;
    }
    add_module("ssm_in", parts);
    add_convolution("ssm_conv1d", scope.name("conv1d"));
    add_decay(scope, {block.heads, 1});
    add_tensor("ssm_d", scope.name("D"), {block.heads, 1});
    add_tensor("ssm_norm.weight", scope.name("norm.weight"), {block.groups, inner / block.groups});
    add_module("ssm_out", {{.module = scope.name("out_proj"), .scale = output_scale_}});
  }

  void add_interleaved_inputs(const DeltaNet& block, const Scope& scope) {
    add_modules(scope, {{"ssm_ba", "in_proj_ba"}});
    if (is_stored("ssm_in", false)) return add_modules(scope, {{"ssm_in", "in_proj_qkvz"}});
    const int64_t values = block.value_heads / block.key_heads * block.value_size;
    const auto part = [&](int64_t first, int64_t run) {
      return Outputs{scope.name("in_proj_qkvz"), block.key_heads * run,
                     in_groups(first, run, 2 * (block.key_size + values))};
    };
    add_module("attn_qkv",
               {part(0, block.key_size), part(block.key_size, block.key_size), part(2 * block.key_size, values)});
    add_module("attn_gate", {part((2 * block.key_size) + values, values)});
  }

  void add_block(const DeltaNet& block, const Scope& scope) {
    const auto tiled = [&](int64_t first, int64_t size) {
      return block.interleaved ? IndexMap() : tiled_heads(block, first, size);
    };
    const IndexMap channels = tiled(2 * block.key_heads * block.key_size, block.value_size);
    if (block.interleaved) add_interleaved_inputs(block, scope);
    add_module("attn_qkv", {{scope.name("in_proj_qkv"), 0, channels}});
    add_module("attn_gate", {{scope.name("in_proj_z"), 0, tiled(0, block.value_size)}});
    add_module("ssm_beta", {{scope.name("in_proj_b"), 0, tiled(0, 1)}});
    add_module("ssm_alpha", {{scope.name("in_proj_a"), 0, tiled(0, 1)}});
    add_convolution("ssm_conv1d", scope.name("conv1d"), channels);
    add_decay(scope, {block.value_heads}, tiled(0, 1));
    add_modules(scope, {{"ssm_norm", block.norm.module}, {"ssm_out", "out_proj"}});
    GgufPiece& output = entries_.back().pieces[0];
    output.column_of = tiled(0, block.value_size);
    if (output.column_of) output.column_run = block.value_size;
  }

  void add_block(const DeltaAttention& block, const Scope& scope) {
    for (const std::string part : {"q", "k", "v"}) {
      add_module("attn_" + part, {{scope.name(part + "_proj")}});
      add_tensor(fmt::format("ssm_conv1d_{}.weight", part), scope.name(part + "_conv1d.weight"),
                 {1, block.heads * block.size, 1, block.taps});
    }
    add_decay(scope, {1, 1, block.heads, 1});
    add_modules(scope, {{"ssm_f_a", "f_a_proj"},
                        {"ssm_f_b", "f_b_proj"},
                        {"ssm_beta", "b_proj"},
                        {"ssm_g_a", "g_a_proj"},
                        {"ssm_g_b", "g_b_proj"},
                        {"ssm_norm", block.norm.module},
                        {"attn_output", "o_proj"}});
  }

  void add_block(const ShortConvolution& /*block*/, const Scope& scope) {
    add_convolution("shortconv.conv", scope.name("conv"));
    add_modules(scope, {{"shortconv.in_proj", "in_proj"}, {"shortconv.out_proj", "out_proj"}});
  }

  const GgufArchitecture& architecture_;
  const Model& model_;
  const StoredModel* stored_;
  std::vector<GgufEntry>& entries_;
  std::unordered_map<std::string, Parameter> parameters_;  // A linear's shape is its outputs and then its inputs.
  std::string prefix_;                                     // This is the current layer's.
  // These are the current branch's. No architecture has keys for them, so they are multiplied into the weights.
  double input_scale_ = 1;
  double output_scale_ = 1;
};

}  // namespace

void add_gguf_tensors(const GgufArchitecture& architecture, const Model& model, const StoredModel* stored,
                      GgufModel& described) {
  TensorTable(architecture, model, stored, described.entries).add_model();
}

}  // namespace tare
