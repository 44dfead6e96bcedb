// Checks a device by running every kernel there and on the CPU, with the same seeded inputs.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tare {

// Returns the names of the kernels whose results on the current device are not the CPU's. The work grows with `size`.
std::vector<std::string> differing_kernels(int64_t size = 1);

}  // namespace tare
