#include "formats/format.h"

#include <fmt/format.h>

#include <array>

namespace tare {

Element integer_element(int bits) {
  constexpr auto kNames = std::to_array<std::string_view>({"INT4", "INT5", "INT6", "INT7", "INT8"});
  if (bits < kInt4.bits) return bits == kInt2.bits ? kInt2 : kInt3;
  Element element = bits == kInt4.bits ? kInt4 : kInt8;
  element.name = kNames.at(bits - kInt4.bits);
  element.bits = bits;
  element.largest = static_cast<float>((1 << (bits - 1)) - 1);
  // Each bit less doubles the rounding error.
  if (bits == 5 || bits == 6) element.tuning.repair_limit = kCoarseTuning.repair_limit / (bits == 5 ? 1.5 : 2.5);
  if (bits == 5) element.tuning.usual_error = kCoarseTuning.usual_error / 2;
  return element;
}

bool same_grid(const Format& first, const Format& second) {
  Format adjusted = second;
  adjusted.rule = first.rule;
  adjusted.power_of_two = first.power_of_two;
  adjusted.fixed_zero = first.fixed_zero;
  if (!first.is_microscaled() && !second.is_microscaled()) adjusted.scale = first.scale;
  return first == adjusted;
}

std::string describe(const Format& format) {
  std::string text(format.element.name);
  if (format.block_rows > 1) {
    text += fmt::format(" in tiles of {} x {}", format.block_rows, format.block);
  } else if (format.block > 0) {
    text += fmt::format(" in {} of {}", format.is_microscaled() ? "blocks" : "groups", format.block);
  } else {
    text += format.block == kWholeRow ? " per row" : " per tensor";
  }
  if (format.zero_point) text += ", with zero points";
  if (format.minimum) text += ", with minima";
  return format.shuffled ? text + ", in activation order" : text;
}

}  // namespace tare
