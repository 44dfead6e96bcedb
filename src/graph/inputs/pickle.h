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

class Pickle {
 public:
  // A global that is not among `globals` is an error. The values point into `bytes` and into the globals' names.
  Pickle(std::string_view bytes, std::span<const std::string_view> globals, const std::string& file,
         const std::string& remedy);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const PickleValue& root() const { return *root_; }

 private:
  std::deque<PickleValue> values_;
  const PickleValue* root_;
};

}  // namespace tare
