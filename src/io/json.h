// JSON values are nlohmann's, with objects that keep their order. To read a user's file, go through Field, whose
// errors name the place.
#pragma once

#include <cstdint>
#include <functional>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace tare {

using Json = nlohmann::ordered_json;
using JsonArray = Json::array_t;
// Finding a key takes time in proportion to the object's size, so build a large one with emplace_back, not with [].
using JsonObject = Json::object_t;

inline constexpr int kMaxJsonDepth = 100;

// nlohmann neither reads nor writes a bare Infinity or NaN, or a long integer, so each is held as a string with this
// prefix.
inline constexpr std::string_view kBareNumber = "tare bare number ";

enum class JsonSyntax : uint8_t {
  kStrict,
  kLenient,  // This also allows comments, trailing commas, and Python's Infinity and NaN.
};

// `file` and `first_line` say where the text is from, for errors. Of repeated keys the last counts, as in Python.
Json parse_json(std::string_view text, JsonSyntax syntax, const std::string& file, int64_t first_line = 1);

using MemberSink = std::function<void(std::string key, Json value)>;

// Parses strict JSON, and hands over each member of the outer object as soon as it is whole, so that a large object is
// never held. The result is what remains: an empty object, or a value of another type.
Json parse_json_members(std::string_view text, const std::string& file, const MemberSink& sink);

// Use this in place of Json::dump, which throws on a path that is not UTF-8. It also writes Python's Infinity and NaN
// back as they were read. The text is on one line if `indent` is 0.
std::string dump_json(const Json& value, int indent = 0);

// Returns null if `value` lacks the key or is not an object.
const Json* find_member(const Json& value, std::string_view key);

// Returns the value of an Infinity or NaN that was read, bare or as transformers' {"__float__": "Infinity"}.
std::optional<double> bare_number(const Json& value);

}  // namespace tare
