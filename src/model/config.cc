#include "model/config.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/named.h"

namespace tare {
namespace {

// Every layer walks such a list, so its length is limited. It may also have entries for draft layers.
std::vector<Field> layer_list(const Field& list) {
  constexpr int64_t kMaxEntries = 2 * kMaxLayers;
  if (const auto* entries = list.json().get_ptr<const JsonArray*>();
      entries != nullptr && std::ssize(*entries) > kMaxEntries) {
    list.fail(fmt::format("it has more than the limit of {} entries", kMaxEntries), "give at most one per layer");
  }
  return list.items();
}

}  // namespace

int64_t dimension(const Field& field, int64_t limit) {
  if (field.integer() < 1 || field.integer() > limit) field.fail_type(fmt::format("from 1 to {}", limit));
  return field.integer();
}

double positive(const Field& field) {
  if (!std::isfinite(field.number()) || field.number() <= 0) field.fail_type("a positive number");
  return field.number();
}

double positive_or(const Field& field, double fallback) { return field.present() ? positive(field) : fallback; }

void require_usual(const Field& field, const std::vector<Json>& usual) {
  const std::string value = dump_json(field.json());
  if (!field.present() || std::ranges::any_of(usual, [&](const Json& one) { return dump_json(one) == value; })) return;
  field.fail(fmt::format("tare cannot run a model in which it is {}", printable(value, 80)),
             "use one in which it is " + (usual.empty() ? "null" : dump_json(usual[0])));
}

Activation read_activation(const Field& field) {
  struct Row {
    std::string_view name;
    Activation activation;
  };
  static constexpr auto kRows = std::to_array<Row>({
      {"silu", Activation::kSilu},
      {"swish", Activation::kSilu},
      {"gelu", Activation::kGelu},
      {"gelu_new", Activation::kGeluTanh},
      {"gelu_fast", Activation::kGeluTanh},
      {"gelu_pytorch_tanh", Activation::kGeluTanh},
      {"relu", Activation::kRelu},
      {"relu2", Activation::kReluSquared},
  });
  const Row* row = find_named(kRows, field.string());
  if (row == nullptr) {
    field.fail(fmt::format("\"{}\" is not an activation that tare knows", field.string()),
               "it knows " + names_of(kRows));
  }
  return row->activation;
}

Heads equal_heads(const Field& count, int64_t width) {
  const int64_t heads = dimension(count);
  if (width % heads != 0 || width / heads > kMaxHeadSize) {
    count.fail_type(fmt::format("a divisor of the width, {}, that gives heads of at most {}", width, kMaxHeadSize));
  }
  return {heads, heads, width / heads};
}

Heads read_heads(const Field& config) {
  const Field queries = config["num_attention_heads"];
  const Field keys = config["num_key_value_heads"].or_else(queries);
  const Field size = config["head_dim"];
  if (dimension(queries) % dimension(keys) != 0) keys.fail_type("a divisor of num_attention_heads");
  return {dimension(queries), dimension(keys),
          size.present() ? dimension(size, kMaxHeadSize) : equal_heads(queries, dimension(config["hidden_size"])).size};
}

Field layer_entry(const Field& list, int64_t layer) {
  const std::vector<Field> items = layer_list(list);
  if (std::ssize(items) <= layer) list.fail("it has fewer entries than the model has layers", "give one per layer");
  return items[layer];
}

bool is_sliding(const Field& config, int64_t layer, bool otherwise, std::string_view local) {
  if (!config["layer_types"].present()) return otherwise;
  const Field type = layer_entry(config["layer_types"], layer);
  if (type.string() != "full_attention" && type.string() != local) {
    type.fail_type(fmt::format("full_attention or {}", local));
  }
  return type.string() == local;
}

Experts read_experts(const Field& config, const Field& count, const Field& width) {
  const int64_t experts = dimension(count, kMaxExperts);
  return {.count = experts,
          .expert = {.width = dimension(width), .activation = read_activation(config["hidden_act"])},
          .routing = {.chosen = dimension(config["num_experts_per_tok"], experts)}};
}

bool lists_layer(const Field& list, int64_t layer) {
  return list.present() &&
         std::ranges::any_of(layer_list(list), [&](const Field& item) { return item.integer() == layer; });
}

std::vector<Layer> make_layers(const Field& count, const std::function<Layer(int64_t index)>& layer) {
  std::vector<Layer> layers(dimension(count, kMaxLayers));
  for (int64_t index = 0; index < std::ssize(layers); ++index) layers[index] = layer(index);
  return layers;
}

}  // namespace tare
