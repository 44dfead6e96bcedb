#include "layouts/layout.h"

#include <algorithm>
#include <cctype>

#include "base/strings.h"

namespace tare {

std::array<TensorInfo, 2> Layout::cache_scales(const CacheSpec& cache, DType /*float_type*/) const {
  // Where no projection stands for the keys alone, the module is the one that engines hold the scales in.
  const std::string attention = cache.keys == cache.values ? cache.keys : parent_of(cache.keys);
  return {TensorInfo{attention + ".k_scale"}, TensorInfo{attention + ".v_scale"}};
}

std::span<const Layout* const> all_layouts() {
  static const std::array kLayouts{&mxfp4_layout(),   &fp8_layout(),  &compressed_tensors_layout(),
                                   &awq_layout(),     &gptq_layout(), &modelopt_layout(),
                                   &llm_awq_layout(), &plain_layout()};
  return kLayouts;
}

const Layout* find_layout(std::string_view name) {
  const auto layout = std::ranges::find(all_layouts(), lower_case(name), &Layout::name);
  return layout != all_layouts().end() ? *layout : nullptr;
}

std::string layout_names() {
  std::vector<std::string> names;
  for (const Layout* layout : all_layouts()) names.emplace_back(layout->name());
  std::ranges::sort(names);
  return comma_list(names);
}

std::string quant_method(const Field& entry) { return lower_case(entry["quant_method"].string_or("")); }

std::string escaped_for_regex(std::string_view name) {
  std::string escaped;
  for (const char letter : name) {
    if (letter != '_' && std::ispunct(static_cast<unsigned char>(letter)) != 0) escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

std::vector<std::string> excluded_names(const Plan& plan) {
  std::vector<std::string> names = plan.excluded.linears;
  names.insert(names.end(), plan.excluded.modules.begin(), plan.excluded.modules.end());
  return names;
}

}  // namespace tare
