// A GGUF file's keys and tensor table, and the config.json that is being made of them.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "gguf/architecture.h"

namespace tare {

class StoredModel {
 public:
  // Both begin the config with what all architectures share. The arguments must outlive the object.
  StoredModel(const GgufArchitecture& architecture, const GgufFiles& files);
  StoredModel(const GgufArchitecture& architecture, const GgufModel& described, const std::string& file);

  const GgufArchitecture& architecture() const { return architecture_; }

  // `name` lacks the architecture's.
  Field key(std::string_view name) const;
  // Reads a key that has a count for each layer, or one for all.
  std::vector<int64_t> layer_counts(std::string_view name, int64_t fallback = 0) const;
  int64_t layers() const;  // Those for multi-token prediction are not counted.
  int64_t width() const;
  int64_t context() const;
  int64_t heads() const;
  int64_t head_size() const;
  std::vector<int64_t> key_heads() const { return layer_counts("attention.head_count_kv", heads()); }
  int64_t mlp_width() const;  // This is the widest layer's, or 0.
  bool has_experts() const { return key("expert_count").integer_or(0) > 0; }

  const Shape* find(const std::string& tensor) const;
  bool has_in_layers(std::string_view tensor) const;  // `tensor` lacks "blk.N.".
  std::vector<float> constant(const std::string& tensor, int64_t count) const;

  void set(std::string_view name, Json value) { config_[name] = std::move(value); }
  // Copies a key that is a size.
  void take(std::string_view name, std::string_view from);
  // Names the model_type, and the class that ends in ForCausalLM.
  void set_family(std::string_view type, std::string_view model_class);
  // Gives each layer the `local` type or full attention.
  void set_layer_types(std::string_view local, const std::function<bool(int64_t layer)>& is_local);
  // Sets the sliding window, which may be 0, and the layers that have it.
  void set_windows(int64_t window);
  [[noreturn]] void refuse(std::string_view name, const std::string& cause) const;

  Json& config() { return config_; }

 private:
  struct Tensor {
    const Shape* shape;
    const GgufTensor* stored;
    const std::vector<float>* constant;
  };

  void begin_config();

  const GgufArchitecture& architecture_;
  Field keys_;
  std::unordered_map<std::string_view, Tensor> tensors_;
  Json config_ = JsonObject();
};

// These read what several architectures share. Llama's takes the family that has the file's biases.
void read_as_llama(StoredModel& stored);
// `count` is the config's name for the number of experts. The experts' width gets the name moe_intermediate_size.
void read_expert_sizes(StoredModel& stored, std::string_view count);
// Reads DeepSeek's routing and its leading dense layers.
void read_grouped_experts(StoredModel& stored);
// `is_usual` is the answer for a file that does not say.
bool has_sigmoid_scores(const StoredModel& stored, bool is_usual);
void require_sigmoid_scores(const StoredModel& stored);
void read_latent_attention(StoredModel& stored);
// Reads by how much Mistral's queries grow with each such context before them.
void read_query_gain(StoredModel& stored, int64_t trained_context);

}  // namespace tare
