#include "io/yaml.h"

#include <fmt/format.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <charconv>
#include <set>
#include <sstream>

#include "base/error.h"
#include "base/strings.h"

namespace tare {
namespace {

constexpr int64_t kMaxYamlValues = 1'000'000;
constexpr int64_t kMaxTextBytes = 64 * kMiB;
constexpr int64_t kMaxPunctuation = 2 * kMaxYamlValues;

[[noreturn]] void refuse(const std::string& file, const YAML::Mark& mark, const std::string& cause,
                         const std::string& remedy) {
  throw Error({.file = file,
               .place = mark.is_null() ? "" : fmt::format("line {}, column {}", mark.line + 1, mark.column + 1),
               .cause = cause,
               .remedy = remedy});
}

[[noreturn]] void refuse_size(const std::string& file, const YAML::Mark& mark) {
  refuse(file, mark,
         fmt::format("it passes the limit of {} levels, {} values or {} of text", kMaxJsonDepth, kMaxYamlValues,
                     format_size(kMaxTextBytes)),
         "check its aliases and its indentation");
}

// Counts the values of a text without making them.
class SizeChecker final : public YAML::EventHandler {
 public:
  explicit SizeChecker(const std::string& file) : file_(file) {}

  // At a stray comma the parser starts one empty document after another, for ever.
  void OnDocumentStart(const YAML::Mark& mark) override {
    if (mark.pos == document_start_) throw YAML::ParserException(mark, "no value starts with this character");
    document_start_ = mark.pos;
  }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t /*anchor*/) override { count(mark); }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t /*anchor*/) override { count(mark); }
  void OnScalar(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t /*anchor*/,
                const std::string& /*value*/) override {
    count(mark);
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t /*anchor*/,
                       YAML::EmitterStyle::value /*style*/) override {
    open(mark);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t /*anchor*/,
                  YAML::EmitterStyle::value /*style*/) override {
    open(mark);
  }
  void OnSequenceEnd() override { --depth_; }
  void OnMapEnd() override { --depth_; }

 private:
  void count(const YAML::Mark& mark) {
    if (++values_ > kMaxYamlValues || depth_ > kMaxJsonDepth) refuse_size(file_, mark);
  }
  void open(const YAML::Mark& mark) {
    ++depth_;
    count(mark);
  }

  const std::string& file_;
  int document_start_ = -1;
  int depth_ = 0;
  int64_t values_ = 0;
};

// yaml-cpp takes hundreds of bytes for each value, and for each token of a bracket that is still open.
void require_affordable(const std::string& text, const std::string& file) {
  const auto is_punctuation = [](char c) { return c == ',' || c == '[' || c == ']' || c == '{' || c == '}'; };
  if (std::ranges::count_if(text, is_punctuation) > kMaxPunctuation) {
    refuse(file, YAML::Mark::null_mark(),
           fmt::format("it has more than the limit of {} commas and brackets", kMaxPunctuation),
           "check that it is the right file");
  }
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  SizeChecker checker(file);
  while (parser.HandleNextDocument(checker)) {
  }
}

template <class Number>
bool reads_as(const std::string& text, Number& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && *end == '\0' && text.find_first_of("0123456789") != std::string::npos;
}

Json scalar_of(const YAML::Node& node) {
  const std::string& text = node.Scalar();
  if (node.Tag() != "?") return text;  // It is quoted.
  if (lower_case(text) == "true" || lower_case(text) == "false") return lower_case(text) == "true";
  if (int64_t whole = 0; reads_as(text, whole)) return whole;
  if (double real = 0; reads_as(text, real)) return real;
  return text;
}

class Converter {
 public:
  explicit Converter(const std::string& file) : file_(file) {}

  Json convert(const YAML::Node& node, int depth) {
    text_bytes_ += node.IsScalar() ? std::ssize(node.Scalar()) : 0;
    if (depth > kMaxJsonDepth || ++values_ > kMaxYamlValues || text_bytes_ > kMaxTextBytes)
      refuse_size(file_, node.Mark());
    if (node.IsScalar()) return scalar_of(node);
    if (node.IsMap()) return object_of(node, depth);
    if (!node.IsSequence()) return {};
    JsonArray items;
    for (const YAML::Node& item : node) items.push_back(convert(item, depth + 1));
    return items;
  }

 private:
  Json object_of(const YAML::Node& node, int depth) {
    JsonObject members;
    std::set<std::string> keys;
    for (const auto& member : node) {
      const YAML::Node key = member.first;
      if (!key.IsScalar()) refuse(file_, key.Mark(), "a key is not a plain name", "put it in quotes");
      if (!keys.insert(key.Scalar()).second) {
        refuse(file_, key.Mark(), fmt::format("the key \"{}\" is given twice", key.Scalar()), "keep one of them");
      }
      text_bytes_ += std::ssize(key.Scalar());
      members.emplace_back(key.Scalar(), convert(member.second, depth + 1));
    }
    return members;
  }

  const std::string& file_;
  int64_t values_ = 0;
  int64_t text_bytes_ = 0;
};

}  // namespace

Field parse_yaml(const std::string& text, const std::string& file) try {
  require_affordable(text, file);
  std::vector<YAML::Node> documents = YAML::LoadAll(text);
  while (!documents.empty() && documents.back().IsNull()) documents.pop_back();
  if (documents.empty()) refuse(file, YAML::Mark::null_mark(), "it is empty", "give the whole file");
  if (documents.size() > 1) refuse(file, documents[1].Mark(), "it holds a second document", "keep one of them");
  return {Converter(file).convert(documents[0], 1), file};
} catch (const YAML::Exception& error) {
  refuse(file, error.mark, "it is not valid YAML: " + error.msg,
         "indent with spaces, and put quotes around a pattern that starts with * or holds a colon");
}

}  // namespace tare
