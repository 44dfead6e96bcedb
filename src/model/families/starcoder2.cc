// StarCoder2: Llama's layer with LayerNorm, biases and an MLP without a gate.
#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::starcoder2 {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 49152, "hidden_size": 3072, "intermediate_size": 12288, "num_hidden_layers": 30,
  "num_attention_heads": 24, "num_key_value_heads": 2, "hidden_act": "gelu_pytorch_tanh",
  "max_position_embeddings": 4096, "norm_epsilon": 1e-5, "use_bias": true, "tie_word_embeddings": true})";

Model declare(const Field& config) {
  const Norm norm = layer_norm(positive(config["norm_epsilon"]));
  Attention attention = llama_attention(config);
  attention.window = config["sliding_window"].count_or(0);
  Mlp mlp = llama_mlp(config);
  mlp.gated = false;
  mlp.input_modules = {"c_fc"};
  mlp.output_module = "c_proj";
  attention.input_bias = attention.output_bias = mlp.bias = config["use_bias"].boolean();
  return uniform_llama_model(config, norm, attention, mlp);
}

Family family() { return {.name = "starcoder2", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::starcoder2
