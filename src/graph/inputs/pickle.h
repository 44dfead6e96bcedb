// Python's pickles, protocols 2 to 5, read as data: a call is recorded, never made.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tare {

// Values may be shared and may form cycles, so a walk over them must be bounded.
struct PickleValue {
  enum class Kind : uint8_t { kNone, kBool, kInt, kFloat, kText, kBytes, kTuple, kList, kSet, kDict, kGlobal, kCall };

  Kind kind = Kind::kNone;
  int64_t integer = 0;                     // This holds a bool or an int. A float's value is not kept.
  std::string_view text;                   // UTF-8, bytes, or the "module.name" of a global or of what is called.
  std::vector<const PickleValue*> items;   // Keys and values alternate in a dict, and in a call that makes one.
  const PickleValue* arguments = nullptr;  // A call has a tuple here.
  const PickleValue* state = nullptr;      // For a call, this is what __setstate__ would be given, if anything.

  std::string_view type_name() const;  // The name is Python's: "list", or a call's "module.name".
};

// Adds the pickle's values to `values`, and returns the outermost. They point into `bytes` and into the names in
// `globals`. Any other global is an error.
const PickleValue& read_pickle(std::string_view bytes, std::span<const std::string_view> globals,
                               const std::string& file, const std::string& remedy, std::deque<PickleValue>& values);

}  // namespace tare
