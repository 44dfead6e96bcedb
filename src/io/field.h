// Typed access to a user's JSON or YAML, with errors that name the file and the key.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/file.h"
#include "base/sizes.h"
#include "io/json.h"

namespace tare {

// A place in a JSON document, which it keeps alive. The place may hold nothing. Asking for a value that is missing
// or of another type is an Error that names the file and the key.
class Field {
 public:
  // Reads lenient JSON, in any encoding that read_text takes.
  static Field read(const Path& path, int64_t max_bytes = 64 * kMiB);
  static std::optional<Field> try_read(const Path& path);  // It returns nothing if the file is at fault.
  // `place` is put before the keys in errors, as in "line 7".
  Field(Json root, std::string file, std::string place = "");

  const std::string& file() const;
  const Json& json() const;  // A missing key gives null.

  Field operator[](std::string_view key) const;
  bool exists() const { return value_ != nullptr; }  // The key is there, if only as null.
  bool present() const { return !json().is_null(); }
  // Returns this field if it is present, and otherwise the other. It serves settings with two spellings.
  Field or_else(const Field& other) const { return present() || !other.present() ? *this : other; }

  // Returns this object with the members of `defaults` that it lacks. A key whose value is null keeps that value.
  Field with_defaults(const Json& defaults) const;

  bool boolean() const;
  int64_t integer() const;
  int64_t count() const;  // It must be from 1 to kMaxCount.
  double number() const;  // It also takes transformers' {"__float__": "Infinity"}.
  const std::string& string() const;
  std::vector<Field> items() const;
  std::vector<std::pair<std::string, Field>> members() const;

  // The fallback stands for a missing key and for null.
  bool boolean_or(bool fallback) const { return present() ? boolean() : fallback; }
  int64_t integer_or(int64_t fallback) const { return present() ? integer() : fallback; }
  int64_t count_or(int64_t fallback) const { return present() ? count() : fallback; }
  double number_or(double fallback) const { return present() ? number() : fallback; }
  std::string string_or(std::string_view fallback) const { return present() ? string() : std::string(fallback); }

  [[noreturn]] void fail(const std::string& cause, const std::string& remedy) const;
  // Throws "it should be <expected>, but is <the value>".
  [[noreturn]] void fail_type(std::string_view expected) const;

  static constexpr int64_t kMaxCount = INT32_MAX;

 private:
  struct Document;
  Field child(const Json* value, std::string keys) const;

  std::shared_ptr<const Document> document_;
  const Json* value_;
  std::string keys_;
};

}  // namespace tare
