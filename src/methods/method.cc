#include "methods/method.h"

#include <array>

#include "base/named.h"
#include "methods/scale_search.h"

namespace tare {
namespace {

constexpr std::array kMethods{Method{"max", round_by_max}, Method{"mse", round_by_least_error}};

}  // namespace

const Method* find_method(std::string_view name) {
  return find_named(kMethods, lower_case(name) == "best" ? "mse" : name);
}

std::string method_names() { return "best, " + names_of(kMethods); }

}  // namespace tare
