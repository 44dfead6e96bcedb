// The operations on lists that C++20's ranges lack.
#pragma once

#include <algorithm>
#include <functional>
#include <iterator>
#include <type_traits>
#include <vector>

namespace tare {

// Returns `change` of each item, in order, as an Out or else as the type that `change` returns.
template <class Out = void, class Items, class Change = std::identity>
auto mapped(Items&& items, const Change& change = {}) {
  using Result = std::remove_cvref_t<decltype(std::invoke(change, *std::begin(items)))>;
  std::vector<std::conditional_t<std::is_void_v<Out>, Result, Out>> results;
  for (auto&& item : items) results.emplace_back(std::invoke(change, item));  // NOLINT(*-vector-*): views lack a size.
  return results;
}

template <class Items, class Value>
bool contains(const Items& items, const Value& value) {
  return std::find(std::begin(items), std::end(items), value) != std::end(items);
}

template <class Item, class More = std::initializer_list<Item>>
void append(std::vector<Item>& items, const More& more) {
  items.insert(items.end(), std::begin(more), std::end(more));
}

}  // namespace tare
