// Tells what KL a scheme usually gives with the default method, so that a user can judge the KL of her own output.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/scheme.h"
#include "io/field.h"

namespace tare {

struct UsualKl {
  double least;
  double most;
  std::vector<std::string> models;  // The figures were measured on these.
};

// Gives the range over the measured schemes that round to the same grids, if there are any. They were measured on the
// built-in evaluation text, without a quantized KV cache.
std::optional<UsualKl> usual_kl(const Scheme& scheme);

// These put the KL of quantize's report into words, and compare it with the usual. Each is empty if none was measured.
std::string kl_fact(const Field& report);
std::string usual_kl_fact(const Field& report);

}  // namespace tare
