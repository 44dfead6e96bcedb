#include "formats/format.h"

#include <fmt/format.h>

namespace tare {

bool same_grid(const Format& first, const Format& second) {
  Format adjusted = second;
  adjusted.rule = first.rule;
  adjusted.power_of_two = first.power_of_two;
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
  return format.shuffled ? text + ", in activation order" : text;
}

}  // namespace tare
