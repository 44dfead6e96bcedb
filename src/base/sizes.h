#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tare {

inline constexpr int64_t kKiB = 1024;
inline constexpr int64_t kMiB = 1024 * kKiB;
inline constexpr int64_t kGiB = 1024 * kMiB;

constexpr int64_t divide_up(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return divide_up(value, multiple) * multiple; }

// Parses "500M", "2G", "1.5 GB" (powers of 1000) or "3GiB" (powers of 1024) as bytes. `option` is named in the error.
int64_t parse_size(std::string_view text, std::string_view option);

// Gives "548 MB" or "1.2 GB", in powers of 1000.
std::string format_size(int64_t bytes);

// Gives "45 s", "12 min" or "3.5 h".
std::string format_duration(double seconds);

}  // namespace tare
