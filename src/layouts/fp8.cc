// The layout that DeepSeek-V3 and Qwen3 are released in: FP8 in tiles. It also holds FP8 with one scale per tensor, and
// is read with routed experts in MXFP4, as DeepSeek-V4 has them.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/strings.h"
#include "layouts/auto_round.h"
#include "layouts/layout.h"
#include "layouts/packed_set.h"
#include "plan/quant_config.h"

namespace tare {
namespace {

// Mistral gives the scales of whole tensors other names.
constexpr std::string_view kMistrals = "mistral";
// With block scales, a group's variant is the name of their tensor, unless that is the first of these.
constexpr auto kScaleNames = std::to_array<std::string_view>({"weight_scale_inv", "scale", "weight_scale"});
constexpr const char* kRoutedExperts = R"(re:(.*\.)?experts\.\d+\.)";

const Scheme& fp4_experts() { return *find_scheme("W4A8_MXFP4_MXFP8"); }
bool holds_nibbles(const TensorInfo& codes) { return codes.dtype == DType::kI8 || codes.dtype == DType::kU8; }

// Returns the block scales beside a tensor of codes, or null.
const TensorInfo* scales_of(const TensorInfo& codes, const TensorSet& tensors) {
  for (const std::string_view name : kScaleNames) {
    if (const TensorInfo* scales = tensors.find(fmt::format("{}.{}", parent_of(codes.name), name))) return scales;
  }
  return nullptr;
}

// No key says what the scales are called. The one that announces FP4 experts lies outside quantization_config and has a
// default. So the tensors decide both.
void adapt_to_block_scales(Declaration& declaration, TensorSet& tensors) {
  const Pattern routed(kRoutedExperts);
  std::vector<std::string> experts;
  std::string expert_scales;
  for (const TensorInfo& codes : tensors.tensors()) {
    if (leaf_of(codes.name) != "weight" || !holder_of_codes(codes)) continue;
    const TensorInfo* scales = scales_of(codes, tensors);
    if (holds_nibbles(codes) && routed.matches(ModuleName(parent_of(codes.name)))) {
      experts.push_back(codes.name);
      if (scales != nullptr && dtype_bytes(scales->dtype) == 1) expert_scales = leaf_of(scales->name);
    } else if (scales != nullptr && leaf_of(scales->name) == kScaleNames[1]) {
      declaration.groups[0].variant = kScaleNames[1];
      declaration.dialect = "DeepSeek-V4's names for FP8 scales";
    } else if (scales != nullptr && declaration.groups[0].scheme.weights.is_microscaled()) {
      declaration.groups[0].variant = leaf_of(scales->name);
    }
  }
  if (expert_scales.empty()) return;
  for (const std::string& name : experts) {
    auto [info, read] = tensors.take(name);
    info.dtype = DType::kU8;  // A pair of codes has no sign, whatever type it is stored as.
    tensors.add(std::move(info), std::move(read));
  }
  declaration.add({fp4_experts(), {kRoutedExperts}, expert_scales});
  declaration.dialect = "MXFP4 experts beside FP8 tiles";
}

// transformers 5 may save experts as [experts, outputs, inputs]. They are decoded, and then split as floats are.
void decode_stack(const Layout& layout, const Scheme& scheme, const TensorInfo& codes, TensorSet& tensors,
                  UnitReaders& readers) {
  const Shape& shape = codes.shape;
  const int64_t cols = shape[2] * 8 / scheme.weights.element.bits;
  const MatrixSpec matrix{.module = codes.name, .rows = shape[0] * shape[1], .cols = cols, .stacked = shape[0]};
  const auto linear = std::make_shared<PackedLinear>(matrix, scheme);
  std::vector<Part> parts = layout.parts({matrix, scheme});
  parts.resize(2);
  parts[0].tensor.dtype = codes.dtype;
  parts[1].tensor.name = codes.name + "_scale_inv";
  linear->claim(parts, tensors, throw_error);
  const TensorInfo floats{codes.name, DType::kBf16, matrix.stored_shape(), codes.file};
  tensors.add(
      floats,
      readers.make(floats.bytes(), floats.bytes() / shape[0], [linear](int64_t expert, std::span<std::byte> out) {
        Buffer decoded;
        linear->memory = make_reading_memory();
        const int64_t rows = linear->matrix.expert_rows();
        std::ranges::copy(linear->read_floats({expert * rows, rows}, DType::kBf16, decoded).bytes(), out.begin());
        linear->memory.reset();
      }));
}

// Engines ignore `fmt`, so writers spell it as they like: e4m3, fp8_e4m3, float8_e4m3fn, torch.float8_e4m3fn.
bool names_e4m3(const std::string& format) {
  const std::string name = lower_case(format);
  return name == "fp8" || name.ends_with("e4m3") || name.ends_with("e4m3fn");
}

class Fp8 final : public Layout {
 public:
  using Layout::Layout;

  std::optional<Scheme> fit(Scheme scheme, DType /*float_type*/) const override {
    for (const char* name : {"FP8_BLOCK_SCALES", "FP8"}) {
      if (same_grid(*find_scheme(name), scheme)) return *find_scheme(name);
    }
    return std::nullopt;
  }

  bool holds(const CacheScheme& cache) const override { return cache.format == kFp8; }

  std::vector<Part> parts(const LinearForm& linear) const override {
    if (linear.scheme.weights.block != 0) {
      // It is a multiplier, despite its usual name.
      Part scales = linear.scales(linear.variant.empty() ? kScaleNames[0] : linear.variant);
      scales.may_be_e8m0 = true;  // DeepSeek's later releases store it so.
      return {linear.codes_as_weight(), scales};
    }
    const bool is_mistrals = linear.variant == kMistrals;
    std::vector<Part> parts{
        linear.codes_as_weight(),
        linear.list(Content::kTensorScale, is_mistrals ? "weight_scale_inv" : "weight_scale", DType::kF32)};
    if (linear.scheme.has_static_inputs()) {
      parts.push_back(linear.list(Content::kInputScale, is_mistrals ? "activation_scale" : "input_scale", DType::kF32));
    }
    return parts;
  }

  bool recognizes(const Field& entry) const override {
    const std::string method = quant_method(entry);
    return method == "fp8" || method == "mxfp8" || method == "fbgemm_fp8" ||
           auto_round_packing(entry) == kFp8TilePacking;
  }

  void read(const Field& entry, Declaration& declaration) const override {
    if (!auto_round_packing(entry).empty()) return read_auto_round_floats(entry, declaration);
    declaration.exclusions = read_names(entry["ignored_layers"]);
    if (declaration.exclusions.empty()) declaration.exclusions = read_names(entry["modules_to_not_convert"]);
    if (entry["kv_cache_scheme"].present()) declaration.cache = find_cache_scheme("FP8");
    declaration.attempt([&] {
      if (!names_e4m3(entry["fmt"].string_or("e4m3"))) {
        entry["fmt"].fail("tare reads only e4m3", "use the unquantized model");
      }
      if (const Field experts = entry["moe_quant_algo"]; experts.present()) {
        experts.fail("tare reads this layout's experts only in FP8 and MXFP4", "use the model maker's own release");
      }
      // MiniMax names MXFP8 as a method, and Meta's Llama 3.1 has FBGEMM's scales per row.
      if (const std::string method = quant_method(entry); method != "fp8") {
        declaration.dialect = "the quant_method " + method;
        const Scheme& scheme = *find_scheme(method == "mxfp8" ? "MXFP8" : "FP8_PER_CHANNEL_PER_TOKEN");
        return declaration.add({.scheme = scheme, .variant = std::string(method == "mxfp8" ? "" : kScaleNames[2])});
      }
      Format weights = kFp8;
      Format inputs = kFp8;
      inputs.tensor_scale = lower_case(entry["activation_scheme"].string_or("dynamic")) == "static";
      if (const Field sizes = entry["weight_block_size"]; sizes.present()) {
        read_tile_size(sizes, weights = kFp8Tiles);
        inputs = {.element = kE4M3, .block = weights.block};
      }
      declaration.add({{weights.block != 0 ? "FP8_BLOCK_SCALES" : "FP8", weights, inputs}});
    });
  }

  void adapt(Declaration& declaration, TensorSet& tensors) const override {
    if (declaration.groups.empty()) return;
    if (declaration.groups[0].scheme.weights.block == 0) {
      const auto is_mistrals = [](const TensorInfo& tensor) {
        return tensor.name.ends_with(".weight_scale_inv") && element_count(tensor.shape) == 1;
      };
      if (std::ranges::none_of(tensors.tensors(), is_mistrals)) return;
      declaration.groups[0].variant = kMistrals;
      declaration.dialect = "Mistral's names for FP8 scales";
      return;
    }
    UnitReaders readers;
    for (const TensorInfo& tensor : std::vector(tensors.tensors())) {
      if (tensor.shape.size() != 3 || tensor.bytes() == 0) continue;
      if (tensor.dtype == DType::kF8E4M3) {
        decode_stack(*this, declaration.groups[0].scheme, tensor, tensors, readers);
      } else if (holds_nibbles(tensor) && holder_of_codes(tensor) && tensor.shape[2] % (kMxfp4.block / 2) == 0) {
        decode_stack(*this, fp4_experts(), tensor, tensors, readers);
      }
    }
    adapt_to_block_scales(declaration, tensors);
  }

  Json config_entry(const Plan& plan) const override {
    const Scheme& scheme = plan.schemes[0];
    Json entry = JsonObject{{"quant_method", "fp8"},
                            {"fmt", "e4m3"},
                            {"activation_scheme", scheme.has_static_inputs() ? "static" : "dynamic"}};
    if (scheme.weights.block != 0) {
      entry["weight_block_size"] = std::vector{scheme.weights.block_rows, scheme.weights.block};
    }
    entry["modules_to_not_convert"] = excluded_names(plan);
    if (plan.cache != nullptr) entry["kv_cache_scheme"] = "static";
    return entry;
  }
};

}  // namespace

const Layout& fp8_layout() {
  static const Fp8 kLayout({.name = "fp8",
                            .once_per_linear = "_scale_inv",
                            .companions = {"weight_scale", "weight_scale_inv"},
                            .telltales = {"_scale_inv"},
                            .telltale_rank = 2});
  return kLayout;
}

}  // namespace tare
