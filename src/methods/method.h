#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/format.h"
#include "kernels/rounding.h"

namespace tare {

// One of the matrices that engines fuse. It may be too large to hold, so it is seen a band of rows at a time.
struct GroupMember {
  float amax;
  std::function<void(const std::function<void(FloatRows)>&)> for_each_band;
};

struct Method {
  std::string_view name;
  // How to round each member.
  std::vector<WeightRounding> (*choose)(const std::vector<GroupMember>& group, const Format& format);
};

// In any letter case, with "best" resolved. Null for an unknown name.
const Method* find_method(std::string_view name);
std::string method_names();

}  // namespace tare
