#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace tare {

// A JSON value. Objects keep their order and numbers their spelling, so a file that is read and written again says
// what it said. To read a user's file, go through Field, whose errors name the place.
class Json {
 public:
  struct Real {
    double value;
    std::string spelling;
  };
  using Array = std::vector<Json>;
  using Object = std::vector<std::pair<std::string, Json>>;

  Json() = default;
  Json(bool value) : value_(value) {}
  template <std::integral T>
  Json(T value) : value_(static_cast<int64_t>(value)) {}
  Json(double value);  // Null if it is not finite.
  Json(Real value) : value_(std::move(value)) {}
  Json(std::string value) : value_(std::move(value)) {}
  Json(std::string_view value) : value_(std::string(value)) {}
  Json(const char* value) : value_(std::string(value)) {}
  Json(Array value) : value_(std::move(value)) {}
  Json(Object value) : value_(std::move(value)) {}
  template <class T>
  Json(const std::vector<T>& items) : value_(Array(items.begin(), items.end())) {}

  // Null unless the value is a T: bool, int64_t, Real, std::string, Array or Object.
  template <class T>
  const T* get() const {
    return std::get_if<T>(&value_);
  }
  template <class T>
  T* get() {
    return std::get_if<T>(&value_);
  }
  bool is_null() const { return std::holds_alternative<std::monostate>(value_); }

  // These take time in proportion to the object's size. Of repeated keys the last counts, as in Python.
  const Json* find(std::string_view key) const;
  void set(std::string_view key, Json value);  // Goes to the end.
  void erase(std::string_view key);

  // On one line where indent is 0.
  std::string dump(int indent = 0) const;

 private:
  void dump_into(std::string& text, int indent, int depth) const;

  std::variant<std::monostate, bool, int64_t, Real, std::string, Array, Object> value_;
};

inline constexpr int kMaxJsonDepth = 100;

enum class JsonSyntax : uint8_t {
  kStrict,
  kLenient,  // Also comments, trailing commas, and Python's Infinity and NaN.
};

// `file` and `first_line` say where the text is from, for errors.
Json parse_json(std::string_view text, JsonSyntax syntax, const std::string& file, int64_t first_line = 1);

}  // namespace tare
