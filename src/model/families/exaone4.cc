// EXAONE 4: norms after the blocks and none before. Where there are sliding layers, the others have no RoPE.
#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::exaone4 {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 102400, "hidden_size": 4096, "intermediate_size": 16384, "num_hidden_layers": 32,
  "num_attention_heads": 32, "num_key_value_heads": 32, "hidden_act": "silu", "max_position_embeddings": 2048,
  "rms_norm_eps": 1e-5, "sliding_window": 4096})";

// The pattern is the distance between global layers, or a letter for each layer of a run that repeats.
bool is_local(const Field& pattern, int64_t index) {
  const auto* letters = pattern.json().get_ptr<const std::string*>();
  if (letters == nullptr) return (index + 1) % pattern.count_or(4) != 0;
  if (letters->empty() || letters->find_first_not_of("LG") != std::string::npos) pattern.fail_type("made of L and G");
  return (*letters)[index % letters->size()] == 'L';
}

Model declare(const Field& config) {
  const Norm norm = rms_norm(config);
  Attention local = with_qk_norms(llama_attention(config), norm);
  Attention global = local;
  local.window = config["sliding_window"].count_or(0);
  if (local.window != 0) global.rope = {};
  return llama_model(config, norm, [&](int64_t index) {
    const bool sliding =
        local.window != 0 && is_sliding(config, index, is_local(config["sliding_window_pattern"], index));
    return post_norm_layer(norm, sliding ? local : global, llama_mlp(config));
  });
}

Family family() { return {.name = "exaone4", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::exaone4
