#include "layouts/layout.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "base/strings.h"

namespace tare {

std::array<TensorInfo, 2> Layout::cache_scales(const CacheSpec& cache, DType /*float_type*/) const {
  // Where no projection stands for the keys alone, the module is the one that engines hold the scales in.
  const std::string attention = cache.keys == cache.values ? cache.keys : parent_of(cache.keys);
  return {TensorInfo{attention + ".k_scale"}, TensorInfo{attention + ".v_scale"}};
}

std::span<const Layout* const> all_layouts() {
  static const std::array kLayouts{
#define TARE_LAYOUT(name) &name##_layout(),
#include "layouts/layouts.inc"
#undef TARE_LAYOUT
  };
  return kLayouts;
}

const Layout* find_layout(std::string_view name) {
  const auto layout = std::ranges::find(all_layouts(), lower_case(name), &Layout::name);
  return layout != all_layouts().end() && (*layout)->traits().is_written ? *layout : nullptr;
}

std::string layout_names(bool with_unwritten) {
  std::vector<std::string> names;
  for (const Layout* layout : all_layouts()) {
    if (with_unwritten || layout->traits().is_written) names.emplace_back(layout->name());
  }
  std::ranges::sort(names);
  return comma_list(names);
}

LayoutTraits::Names names_in_all_layouts(LayoutTraits::Names LayoutTraits::* list) {
  LayoutTraits::Names names;
  for (const Layout* layout : all_layouts()) {
    for (const std::string_view name : layout->traits().*list) {
      if (!contains(names, name)) names.push_back(name);
    }
  }
  return names;
}

bool is_quantization_file(std::string_view name) {
  return contains(names_in_all_layouts(&LayoutTraits::config_files), name) ||
         contains(names_in_all_layouts(&LayoutTraits::recipe_files), name);
}

LayoutGuess guess_layout(std::span<const TensorInfo> tensors) {
  const auto count = [&](std::string_view ending) {
    return std::ranges::count_if(tensors, [&](const TensorInfo& tensor) { return tensor.name.ends_with(ending); });
  };
  LayoutGuess guess;
  std::set<std::string_view> counted{""};
  for (const Layout* layout : all_layouts()) {
    const LayoutTraits& traits = layout->traits();
    if (counted.insert(traits.once_per_linear).second) guess.linears += count(traits.once_per_linear);
    const bool outranks = guess.layout == nullptr || traits.telltale_rank > guess.layout->traits().telltale_rank;
    if (outranks && std::ranges::any_of(traits.telltales, count)) guess.layout = layout;
  }
  return guess;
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
  append(names, plan.excluded.modules);
  return names;
}

}  // namespace tare
