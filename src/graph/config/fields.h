// The table of a Pulsar2 build config's fields.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace tare {

enum FieldKind : uint8_t { kBool, kInteger, kNumber, kText, kObject, kAny };

struct FieldSpec {
  std::string_view path;
  FieldKind kind;
  bool is_list = false;
  std::string_view choices = {};  // They are separated by spaces.
  std::string_view instead = {};  // This is what tare does instead, or kHardware. It is empty if the field works.
};

inline constexpr std::string_view kHardware = "hardware";

// An object comes before its members.
std::span<const FieldSpec> field_specs();

}  // namespace tare
