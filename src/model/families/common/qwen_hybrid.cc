#include "model/families/common/qwen_hybrid.h"

#include "model/blocks/delta_net.h"
#include "model/blocks/embedded_inputs.h"
#include "model/blocks/recurrence.h"
#include "model/families/common/gemma.h"
#include "model/families/common/llama.h"

namespace tare {
namespace {

DeltaNet read_delta_net(const Field& config, bool interleaved) {
  const int64_t key_size = dimension(config["linear_key_head_dim"], kMaxHeadSize);
  const int64_t value_size = dimension(config["linear_value_head_dim"], kMaxHeadSize);
  const int64_t value_heads =
      dimension(config["linear_num_value_heads"], kMaxDimension / std::max(key_size, value_size));
  const Field key_heads = config["linear_num_key_heads"];
  if (value_heads % dimension(key_heads) != 0) key_heads.fail_type("a divisor of linear_num_value_heads");
  return {.key_heads = dimension(key_heads),
          .value_heads = value_heads,
          .key_size = key_size,
          .value_size = value_size,
          .taps = dimension(config["linear_conv_kernel_dim"], kMaxTaps),
          .activation = read_activation(config["hidden_act"]),
          .norm = rms_norm(config).named("norm"),
          .interleaved = interleaved};
}

}  // namespace

Model qwen_hybrid_model(const Field& config, bool interleaved, const std::function<Block(int64_t index)>& mlp) {
  require_usual(config["attn_output_gate"], {true});
  const Norm norm = gemma_norm(config);
  Attention attention = with_qk_norms(llama_attention(config), norm);
  attention.gated = true;
  const Block full("self_attn", attention);
  const Block linear("linear_attn", read_delta_net(config, interleaved));
  const int64_t period = config["full_attention_interval"].count_or(4);
  return llama_model(config, norm, [&](int64_t index) {
    const bool is_linear = is_sliding(config, index, (index + 1) % period != 0, "linear_attention");
    return llama_layer(norm, is_linear ? linear : full, mlp(index));
  });
}

Experts qwen_hybrid_experts(const Field& config) {
  Experts experts = read_experts(config, config["num_experts"], config["moe_intermediate_size"]);
  experts.routing.renormalize = true;
  experts.shared =
      Mlp{.width = dimension(config["shared_expert_intermediate_size"]), .activation = experts.expert.activation};
  experts.shared_module = "shared_expert";
  experts.shared_gate = "shared_expert_gate";
  return experts;
}

Model beside_qwen_tower(const Field& config, Model model) {
  model.prefix = "model.language_model";
  model.towers = {"model.visual"};
  model.tied = config["tie_word_embeddings"].boolean_or(model.tied);
  return model;
}

Model with_deep_inputs(const Field& config, Model model) {
  const Field taps = config["vision_config"]["deepstack_visual_indexes"];
  const int64_t count = std::min(taps.present() ? std::ssize(taps.items()) : 3, std::ssize(model.layers));
  for (int64_t layer = 0; layer < count; ++layer) model.layers[layer].push_back({.block = {"", DeepInputs{layer}}});
  return model;
}

}  // namespace tare
