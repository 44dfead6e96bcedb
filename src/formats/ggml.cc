#include "formats/ggml.h"

#include <algorithm>
#include <vector>

#include "base/named.h"

namespace tare {
namespace {

enum class Minimum : bool { kNo, kYes };

constexpr Format in_blocks_of_32(const Element& element, Minimum minimum) {
  return {.element = element,
          .block = 32,
          .scale = DType::kF16,
          .rule = ScaleRule::kGgml,
          .minimum = minimum == Minimum::kYes};
}

constexpr Format in_super_blocks(const Element& element, int block, int scale_bits, Minimum minimum) {
  return {.element = element,
          .block = block,
          .rule = ScaleRule::kGgml,
          .minimum = minimum == Minimum::kYes,
          .scale_bits = scale_bits};
}

}  // namespace

std::span<const Scheme> ggml_types() {
  using enum Minimum;
  static const std::vector<Scheme> kTypes{
      {"Q2_K", in_super_blocks(kInt2, 16, 4, kYes)},
      {"Q3_K", in_super_blocks(kInt3, 16, 6, kNo)},
      {"IQ4_XS", in_super_blocks(kIq4, 32, 6, kNo)},
      {"MXFP4", kMxfp4},
      {"NVFP4", kNvfp4},
      {"Q4_0", in_blocks_of_32(kInt4, kNo)},
      {"IQ4_NL", in_blocks_of_32(kIq4, kNo)},
      {"Q4_K", in_super_blocks(kInt4, 32, 6, kYes)},
      {"Q4_1", in_blocks_of_32(kInt4, kYes)},
      {"Q5_0", in_blocks_of_32(integer_element(5), kNo)},
      {"Q5_K", in_super_blocks(integer_element(5), 32, 6, kYes)},
      {"Q5_1", in_blocks_of_32(integer_element(5), kYes)},
      {"Q6_K", in_super_blocks(integer_element(6), 16, 8, kNo)},
      {"Q8_0", in_blocks_of_32(kInt8, kNo)},
  };
  return kTypes;
}

const Scheme* find_ggml_scheme(std::string_view type) { return find_named(ggml_types(), type); }

const Scheme* ggml_scheme_of(const Format& format) {
  const auto type = std::ranges::find(ggml_types(), format, &Scheme::weights);
  return type != ggml_types().end() ? &*type : nullptr;
}

std::span<const Scheme> ggml_mixes() {
  static const std::vector<Scheme> kMixes = [] {
    std::vector<Scheme> mixes;
    for (const std::string name : {"Q2_K", "Q3_K_S", "Q3_K_M", "Q3_K_L", "IQ4_XS", "IQ4_NL", "Q4_0", "Q4_1", "Q4_K_S",
                                   "Q4_K_M", "Q5_0", "Q5_1", "Q5_K_S", "Q5_K_M", "Q6_K", "Q8_0", "MXFP4_MOE"}) {
      const Scheme* pure = find_ggml_scheme(name);
      mixes.push_back({name, (pure != nullptr ? pure : find_ggml_scheme(name.substr(0, name.rfind('_'))))->weights});
    }
    // llama-quantize takes these three for the mixes that end in _M.
    for (const char* name : {"Q3_K", "Q4_K", "Q5_K"}) mixes.push_back(*find_ggml_scheme(name));
    for (const char* name : {"BF16", "F16"}) mixes.push_back({name, {.element = {name, 16}, .rule = ScaleRule::kGgml}});
    mixes.push_back({"F32", {.element = {"F32", 32}, .rule = ScaleRule::kGgml}});
    return mixes;
  }();
  return kMixes;
}

bool is_ggml(const Scheme& scheme) { return scheme.weights.rule == ScaleRule::kGgml || scheme.name == "MXFP4_MOE"; }

}  // namespace tare
