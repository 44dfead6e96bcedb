#include "model/families/common/granite.h"

#include "model/families/common/llama.h"

namespace tare {

Attention granite_attention(const Field& config) {
  Attention attention = llama_attention(config);
  attention.scale = positive_or(config["attention_multiplier"], 1);
  return attention;
}

Block granite_mixture(const Field& config, const Field& shared_width) {
  const auto shared = [&] {
    return Mlp{.width = dimension(shared_width),
               .activation = read_activation(config["hidden_act"]),
               .input_modules = {"input_linear"},
               .output_module = "output_linear"};
  };
  if (config["num_local_experts"].integer() == 0) return {"shared_mlp", shared()};
  Experts experts = read_experts(config, config["num_local_experts"], config["intermediate_size"]);
  experts.routing.renormalize = experts.shared_lies_beside = true;
  experts.router_module = "router.layer";
  experts.shared_module = "shared_mlp";
  if (shared_width.integer_or(0) != 0) experts.shared = shared();
  return {"block_sparse_moe", experts};
}

Model granite_model(const Field& config, const std::function<Block(int64_t index)>& mixer, const Block& mlp) {
  // The stream is kept divided by the blocks' factor, so that they only add to it. Only a norm's epsilon sees that.
  const double factor = positive_or(config["residual_multiplier"], 1);
  Norm norm = rms_norm(config);
  norm.epsilon /= factor * factor;
  Model model = llama_model(config, norm, [&](int64_t index) { return llama_layer(norm, mixer(index), mlp); });
  model.embedding_scale = model.embedded_scale = positive_or(config["embedding_multiplier"], 1) / factor;
  model.logit_scale = 1 / positive_or(config["logits_scaling"], 1);
  model.renames = {{"moe.input_linear.weight", "moe.experts.gate_up_proj"},
                   {"moe.output_linear.weight", "moe.experts.down_proj"},
                   {"moe.router.weight", "moe.router.layer.weight"}};
  return model;
}

}  // namespace tare
