#include "io/field.h"

#include <fmt/format.h>

#include <cmath>

#include "base/error.h"
#include "base/strings.h"
#include "io/text_file.h"

namespace tare {
namespace {

// Every field below repeats the result, so a long key is shortened.
std::string with_key(const std::string& keys, std::string_view key) {
  constexpr size_t kLongestKey = 200;
  return (keys.empty() ? "" : keys + '.') + (key.size() > kLongestKey ? printable(key, kLongestKey) : std::string(key));
}

}  // namespace

struct Field::Document {
  Json root;
  std::string file;
  std::string place;
};

Field Field::read(const Path& path, int64_t max_bytes) {
  const std::string text = read_text(path, max_bytes);
  if (trim(text).empty()) throw Error({.file = path, .cause = "it is empty", .remedy = "get the file again"});
  return {parse_json(text, JsonSyntax::kLenient, path), path};
}

Field::Field(Json root, std::string file, std::string place)
    : document_(std::make_shared<Document>(Document{std::move(root), std::move(file), std::move(place)})),
      value_(&document_->root) {}

const std::string& Field::file() const { return document_->file; }

const Json& Field::json() const {
  static const Json kNull;
  return value_ != nullptr ? *value_ : kNull;
}

Field Field::child(const Json* value, std::string keys) const {
  Field field = *this;
  field.value_ = value;
  field.keys_ = std::move(keys);
  return field;
}

Field Field::operator[](std::string_view key) const {
  if (present() && json().get<Json::Object>() == nullptr) fail_type("an object");
  return child(json().find(key), with_key(keys_, key));
}

Field Field::with_defaults(const Json& defaults) const {
  if (json().get<Json::Object>() == nullptr) fail_type("an object");
  Json merged = json();
  for (const auto& [key, value] : *defaults.get<Json::Object>()) {
    if (merged.find(key) == nullptr) merged.set(key, value);
  }
  Field field(std::move(merged), file(), document_->place);
  field.keys_ = keys_;
  return field;
}

bool Field::boolean() const {
  const auto* flag = json().get<bool>();
  if (flag == nullptr) fail_type("true or false");
  return *flag;
}

int64_t Field::integer() const {
  if (const auto* whole = json().get<int64_t>()) return *whole;
  const auto* real = json().get<Json::Real>();
  if (real == nullptr || real->value != std::trunc(real->value) || std::abs(real->value) > 0x1p53) {
    fail_type("a whole number");
  }
  return static_cast<int64_t>(real->value);
}

int64_t Field::count() const {
  const int64_t value = integer();
  if (value < 1 || value > kMaxCount) fail_type(fmt::format("from 1 to {}", kMaxCount));
  return value;
}

double Field::number() const {
  if (const auto* whole = json().get<int64_t>()) return static_cast<double>(*whole);
  if (const auto* real = json().get<Json::Real>()) return real->value;
  const Json* special = json().find("__float__");
  const std::string* word = special != nullptr ? special->get<std::string>() : nullptr;
  if (word == nullptr || (*word != "Infinity" && *word != "-Infinity" && *word != "NaN")) fail_type("a number");
  return std::stod(*word);
}

const std::string& Field::string() const {
  const auto* text = json().get<std::string>();
  if (text == nullptr) fail_type("a string");
  return *text;
}

std::vector<Field> Field::items() const {
  const auto* array = json().get<Json::Array>();
  if (array == nullptr) fail_type("a list");
  std::vector<Field> fields;
  fields.reserve(array->size());
  for (const Json& item : *array) fields.push_back(child(&item, fmt::format("{}[{}]", keys_, fields.size())));
  return fields;
}

std::vector<std::pair<std::string, Field>> Field::members() const {
  const auto* object = json().get<Json::Object>();
  if (object == nullptr) fail_type("an object");
  std::vector<std::pair<std::string, Field>> fields;
  fields.reserve(object->size());
  for (const auto& [key, value] : *object) fields.emplace_back(key, child(&value, with_key(keys_, key)));
  return fields;
}

void Field::fail(const std::string& cause, const std::string& remedy) const {
  const std::string& place = document_->place;
  throw Error({.file = file(),
               .place = place + (place.empty() || keys_.empty() ? "" : ": ") + keys_,
               .cause = cause,
               .remedy = remedy});
}

void Field::fail_type(std::string_view expected) const {
  if (!exists()) fail("it is missing", fmt::format("add it, as {}", expected));
  fail(fmt::format("it should be {}, but is {}", expected, printable(json().dump(), 80)), "correct the value");
}

}  // namespace tare
