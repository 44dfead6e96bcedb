#include "transforms/transform.h"

namespace tare {

const std::vector<Transform>& all_transforms() {
  static const std::vector<Transform> kAll = [] {
    std::vector<Transform> all{
#define TARE_TRANSFORM(name) name##_transform(),
#include "transforms.inc"
#undef TARE_TRANSFORM
    };
    std::ranges::sort(all, std::greater(), &Transform::step);
    return all;
  }();
  return kAll;
}

}  // namespace tare
