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

std::optional<Field> Field::try_read(const Path& path) try { return read(path); } catch (const Error& error) {
  if (error.problem().fault != Fault::kInput) throw;
  return std::nullopt;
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
  if (present() && !json().is_object()) fail_type("an object");
  return child(find_member(json(), key), with_key(keys_, key));
}

Field Field::with_defaults(const Json& defaults) const {
  if (!json().is_object()) fail_type("an object");
  Json merged = json();
  for (const auto& [key, value] : defaults.get_ref<const JsonObject&>()) merged.emplace(key, Json(value));
  Field field(std::move(merged), file(), document_->place);
  field.keys_ = keys_;
  return field;
}

bool Field::boolean() const {
  const auto* flag = json().get_ptr<const bool*>();
  if (flag == nullptr) fail_type("true or false");
  return *flag;
}

int64_t Field::integer() const {
  if (json().is_number_integer() && (!json().is_number_unsigned() || json().get<uint64_t>() <= INT64_MAX)) {
    return json().get<int64_t>();
  }
  const auto* real = json().get_ptr<const double*>();
  if (real == nullptr || *real != std::trunc(*real) || std::abs(*real) > 0x1p53) fail_type("a whole number");
  return static_cast<int64_t>(*real);
}

int64_t Field::count() const {
  const int64_t value = integer();
  if (value < 1 || value > kMaxCount) fail_type(fmt::format("from 1 to {}", kMaxCount));
  return value;
}

double Field::number() const {
  if (json().is_number()) return json().get<double>();
  const std::optional<double> special = bare_number(json());
  if (!special) fail_type("a number");
  return *special;
}

const std::string& Field::string() const {
  const auto* text = json().get_ptr<const std::string*>();
  if (text == nullptr || (text->starts_with(kBareNumber) && bare_number(json()))) fail_type("a string");
  return *text;
}

std::vector<Field> Field::items() const {
  const auto* array = json().get_ptr<const JsonArray*>();
  if (array == nullptr) fail_type("a list");
  std::vector<Field> fields;
  fields.reserve(array->size());
  for (const Json& item : *array) fields.push_back(child(&item, fmt::format("{}[{}]", keys_, fields.size())));
  return fields;
}

std::vector<std::pair<std::string, Field>> Field::members() const {
  const auto* object = json().get_ptr<const JsonObject*>();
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
  fail(fmt::format("it should be {}, but is {}", expected, printable(dump_json(json()), 80)), "correct the value");
}

}  // namespace tare
