// Hunyuan-A13B: Hunyuan with experts, beside which each layer's MLP is the shared one.
#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::hunyuan_v1_moe {

// A count is a number, or a list with one for each layer.
int64_t count_in(const Field& field, int64_t layer, int64_t limit) {
  return field.present() ? dimension(field.json().is_array() ? layer_entry(field, layer) : field, limit) : 1;
}

Model declare(const Field& config) {
  Model model = hunyuan_v1_dense::family().declare(config);
  const Mlp mlp = llama_mlp(config);
  for (int64_t index = 0; index < std::ssize(model.layers); ++index) {
    const int64_t count = count_in(config["num_experts"], index, kMaxExperts);
    model.layers[index][1].block = {
        "mlp", Experts{.count = count,
                       .expert = mlp,
                       .routing = {.chosen = count_in(config["moe_topk"], index, count), .renormalize = true},
                       .router_module = "gate.wg",
                       .shared = mlp,
                       .shared_module = "shared_mlp"}};
  }
  return model;
}

Family family() {
  return {.name = "hunyuan_v1_moe", .defaults = hunyuan_v1_dense::family().defaults, .declare = declare};
}

}  // namespace tare::families::hunyuan_v1_moe
