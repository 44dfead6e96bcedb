// What a job's KL usually is with the default method.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/scheme.h"

namespace tare {

struct UsualKl {
  double least;
  double most;
  std::vector<std::string> models;  // That were measured.
};

// Over the measured schemes that round to the same grids, on the built-in evaluation text and without a quantized
// cache. None if there is no such scheme.
std::optional<UsualKl> usual_kl(const Scheme& scheme);

}  // namespace tare
