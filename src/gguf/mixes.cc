#include "gguf/mixes.h"

#include <algorithm>
#include <array>

#include "base/name_pattern.h"
#include "base/named.h"
#include "formats/ggml.h"

namespace tare {
namespace {

struct FileType {
  std::string_view name;
  int64_t number;
};

// Of two names for a number, the first is the usual one.
constexpr auto kFileTypes = std::to_array<FileType>(
    {{"F32", 0},     {"F16", 1},     {"Q4_0", 2},    {"Q4_1", 3},    {"Q8_0", 7},    {"Q5_0", 8},       {"Q5_1", 9},
     {"Q2_K", 10},   {"Q3_K_S", 11}, {"Q3_K_M", 12}, {"Q3_K_L", 13}, {"Q4_K_S", 14}, {"Q4_K_M", 15},    {"Q5_K_S", 16},
     {"Q5_K_M", 17}, {"Q6_K", 18},   {"IQ4_NL", 25}, {"IQ4_XS", 30}, {"BF16", 32},   {"MXFP4_MOE", 38}, {"NVFP4", 39},
     {"Q3_K", 12},   {"Q4_K", 15},   {"Q5_K", 17},   {"MXFP4", 38}});

bool holds_values(const GgufEntry& entry) {
  return entry.name.ends_with("attn_v.weight") || entry.name.ends_with("attn_qkv.weight");
}

// A key may have a count for each layer.
int64_t largest_count(const GgufModel& model, const std::string& key) {
  const Json value = model.keys.value(model.architecture + "." + key, Json(0));
  return value.is_array() ? std::ranges::max_element(value)->get<int64_t>() : value.get<int64_t>();
}

class MixRules {
 public:
  MixRules(const Scheme& mix, const GgufModel& model, bool is_calibrated)
      : mix_(mix.name == "MXFP4" ? "MXFP4" : mix_of_file_type(file_type_of(mix.name))),
        base_(ggml_scheme_of(mix.weights)->name),
        is_calibrated_(is_calibrated),
        is_tied_(std::ranges::count(model.entries, "output.weight", &GgufEntry::name) == 0),
        layers_(largest_count(model, "block_count")),
        value_count_(std::ranges::count_if(model.entries, holds_values)),
        has_eight_experts_(largest_count(model, "expert_count") == 8) {
    const int64_t key_heads = largest_count(model, "attention.head_count_kv");
    const int64_t queries_per_key = key_heads > 0 ? largest_count(model, "attention.head_count") / key_heads : 1;
    is_grouped_ = queries_per_key >= 4;
    is_70b_ = layers_ == 80 && queries_per_key > 1;
  }

  // The entries must come in their order.
  std::string_view type_of(const GgufEntry& entry) {
    const std::string& name = entry.name;
    if (!entry.is_matrix) return "F32";
    if (is({"MXFP4_MOE"})) return entry.shape.size() > 2 && name.ends_with("_exps.weight") ? base_ : "Q8_0";
    if (name == (is_tied_ ? "token_embd.weight" : "output.weight")) return base_ == "Q8_0" ? base_ : "Q6_K";
    if (base_ == "NVFP4" && name.ends_with("token_embd.weight")) return "Q4_K";  // A look-up applies no tensor scale.
    if (holds_values(entry)) return of_values(values_seen_++);
    if (name.ends_with("attn_k.weight")) return has_eight_experts_ ? "Q8_0" : base_;
    if (name.ends_with("attn_output.weight")) return of_output();
    return name.find(".ffn_down") != std::string::npos ? of_down(NamePattern(name).layer) : base_;
  }

 private:
  bool is(std::initializer_list<std::string_view> mixes) const { return contains(mixes, mix_); }

  // These are the first and the last eighth, and every third between.
  static bool is_favoured(int64_t index, int64_t count) {
    return index < count / 8 || index >= 7 * count / 8 || (index - (count / 8)) % 3 == 2;
  }

  std::string_view of_values(int64_t index) const {
    if (has_eight_experts_) return "Q8_0";
    std::string_view type = base_;
    if (is({"Q2_K"})) type = is_grouped_ ? "Q4_K" : "Q3_K";
    if (is({"Q3_K_M"})) type = index < 2 ? "Q5_K" : "Q4_K";
    if (is({"Q3_K_L"}) || (is({"IQ4_NL", "IQ4_XS"}) && is_grouped_) || (is({"Q4_K_S"}) && index < 4)) type = "Q5_K";
    if (is({"Q4_K_M", "Q5_K_M"}) && is_favoured(index, value_count_)) type = "Q6_K";
    return is_70b_ && (type == "Q3_K" || type == "Q4_K") ? "Q5_K" : type;
  }

  std::string_view of_output() const {
    if (has_eight_experts_)
      return is({"Q2_K", "Q3_K_S", "Q3_K_M", "IQ4_NL", "IQ4_XS", "Q4_K_S", "Q4_K_M"}) ? "Q5_K" : base_;
    if (is({"Q2_K"})) return "Q3_K";
    if (is({"Q3_K_M"})) return "Q4_K";
    return is({"Q3_K_L"}) ? "Q5_K" : base_;
  }

  std::string_view of_down(int64_t layer) const {
    if (is({"Q2_K"})) return "Q3_K";
    if (is({"Q3_K_M"})) return layer < layers_ / 16 ? "Q5_K" : "Q4_K";
    if (is({"Q3_K_L"})) return "Q5_K";
    if (is({"Q4_K_M", "Q5_K_M"}) && is_favoured(layer, layers_)) return "Q6_K";
    if (layer >= layers_ / 8) return base_;
    if (is({"Q4_K_S"}) || (is({"IQ4_NL", "IQ4_XS"}) && !is_calibrated_)) return "Q5_K";
    if (is({"Q4_0"}) && is_calibrated_) return "Q4_1";
    return is({"Q5_0"}) && is_calibrated_ ? "Q5_1" : base_;
  }

  std::string_view mix_;
  std::string_view base_;
  bool is_calibrated_;
  bool is_tied_;
  int64_t layers_;
  int64_t value_count_;
  bool has_eight_experts_;
  bool is_grouped_;
  bool is_70b_;
  int64_t values_seen_ = 0;
};

}  // namespace

std::vector<std::string_view> mix_types(const Scheme& mix, const GgufModel& model, bool is_calibrated) {
  MixRules rules(mix, model, is_calibrated);
  return mapped(model.entries, [&](const GgufEntry& entry) { return rules.type_of(entry); });
}

// In place of Q2_K and Q3_K llama-quantize takes Q4_0. IQ4_NL has the same size and less error.
std::string_view fitting_type(std::string_view type, int64_t cols) {
  if (cols % find_ggml_type(type)->block == 0) return type;
  if (cols % 32 != 0) return "";
  if (type == "Q6_K") return "Q8_0";
  if (type == "Q5_K") return "Q5_1";
  return type == "Q4_K" ? "Q5_0" : "IQ4_NL";
}

int64_t file_type_of(std::string_view mix) { return find_named(kFileTypes, mix)->number; }

std::string_view mix_of_file_type(int64_t number) {
  const auto* type = std::ranges::find(kFileTypes, number, &FileType::number);
  return type != kFileTypes.end() ? type->name : "";
}

}  // namespace tare
