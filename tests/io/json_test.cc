#include "io/json.h"

#include <bit>
#include <cmath>
#include <random>

#include "support/scratch.h"

namespace tare {
namespace {

using namespace std::string_view_literals;
using testing::HasSubstr;
using testing::StartsWith;

Json strict(std::string_view text) { return parse_json(text, JsonSyntax::kStrict, "a.json"); }
Json lenient(std::string_view text) { return parse_json(text, JsonSyntax::kLenient, "a.json"); }

TEST(Json, KeepsOrderAndSpelling) {
  constexpr std::string_view kText =
      R"({"z":[1e-05,1.0,-0.0,-7,18446744073709551615,123456789012345678901234567890],"a":[true,null,"é\n\"",{}]})";
  EXPECT_EQ(dump_json(strict(kText)), kText);
  EXPECT_EQ(dump_json(lenient(kText)), kText);
}

TEST(Json, IndentsAsPythonDoes) {
  EXPECT_EQ(dump_json(strict(R"({"a":[1,{}],"b":[]})"), 2), "{\n  \"a\": [\n    1,\n    {}\n  ],\n  \"b\": []\n}");
}

TEST(Json, IsMadeFromValues) {
  const Json values = JsonArray{true, size_t{3}, 2.0, "text", std::vector<int>{1, 2}, Json(), std::nan(""), "\xFF"};
  EXPECT_EQ(dump_json(values), "[true,3,2.0,\"text\",[1,2],null,null,\"\uFFFD\"]");
}

TEST(Json, EveryFiniteDoubleSurvivesWriting) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 5000; ++i) {
    const auto value = std::bit_cast<double>(random());
    if (!std::isfinite(value)) continue;
    EXPECT_EQ(strict(dump_json(value)).get<double>(), value);
  }
}

TEST(Json, TheLastOfRepeatedKeysCountsInTheFirstOnesPlace) {
  EXPECT_EQ(dump_json(strict(R"({"a":1,"b":2,"a":3})")), R"({"a":3,"b":2})");
}

TEST(Json, TextThatOnlyHoldsTheMarkOfABareNumberStaysText) {
  constexpr std::string_view kText = R"(["\"tare bare number NaN","tare bare number 1",NaN])";
  EXPECT_EQ(dump_json(lenient(kText)), kText);
}

TEST(Json, OnlyLenientSyntaxTakesCommentsCommasAndBareNumbers) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"[1, // one\n 2] # end", "[1,2]"},
      {"[/* \" */ 1, /**/ ]", "[1]"},
      {R"({"a": "// \\", "b": ",] NaN \" #",})", R"({"a":"// \\","b":",] NaN \" #"})"},
      {"[Infinity, -Infinity, NaN]", "[Infinity,-Infinity,NaN]"}};
  for (const auto& [text, meaning] : cases) {
    EXPECT_EQ(dump_json(lenient(text)), meaning);
    EXPECT_THAT(error_of([&] { strict(text); }), HasSubstr("not valid JSON"));
  }
  EXPECT_EQ(bare_number(lenient("-Infinity")), -HUGE_VAL);
}

TEST(Json, BrokenTextIsRefused) {
  for (const std::string_view text :
       {""sv, "{"sv, "[1,,]"sv, "[,]"sv, "{,}"sv, "[1/**/2]"sv, "{} {}"sv, "\"a\\"sv, "1e999"sv, "{'a':1}"sv,
        "{NaN:1}"sv, "\"\xFF\""sv, "{}\0rest"sv, "{} /* open"sv}) {
    SCOPED_TRACE(text);
    EXPECT_THAT(error_of([&] { lenient(text); }), StartsWith("a.json: line 1: not valid JSON"));
    EXPECT_THAT(error_of([&] { strict(text); }), StartsWith("a.json: line 1: not valid JSON"));
  }
}

TEST(Json, AnErrorNamesItsLine) {
  EXPECT_THAT(error_of([] { lenient("[/* a\nb */ NaN,\n?]"); }), StartsWith("a.json: line 3:"));
  EXPECT_THAT(error_of([] { parse_json("[\n?", JsonSyntax::kStrict, "a.jsonl", 7); }), StartsWith("a.jsonl: line 8:"));
}

TEST(Json, DepthIsLimited) {
  const std::string deepest = std::string(kMaxJsonDepth, '[') + std::string(kMaxJsonDepth, ']');
  EXPECT_EQ(dump_json(strict(deepest)), deepest);
  EXPECT_THAT(error_of([&] { strict("[" + deepest + "]"); }), HasSubstr("nested deeper"));
}

TEST(Json, DamagedTextIsRefusedOrReadAndWrittenStably) {
  constexpr std::string_view kAlphabet = "{}[]\",:/*#\\\n-0e.N ";
  std::mt19937 random(1);
  for (int i = 0; i < 3000; ++i) {
    std::string text = "{\"a\": [1.5e3, NaN, \"b\\\"\",], /* c */ \"d\": {\"e\": null}} // f\n";
    for (int edits = 0; edits < 2; ++edits) text[random() % text.size()] = kAlphabet[random() % kAlphabet.size()];
    std::string written;
    try {
      written = dump_json(lenient(text));
    } catch (const Error&) {
      continue;
    }
    EXPECT_EQ(dump_json(lenient(written)), written) << text;
  }
}

}  // namespace
}  // namespace tare
