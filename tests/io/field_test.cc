#include "io/field.h"

#include <cmath>

#include "support/scratch.h"

namespace tare {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

Field field(std::string_view text) { return {parse_json(text, JsonSyntax::kLenient, ""), "a.json"}; }

TEST(Field, ReadsALenientFileAndOutlivesItsParent) {
  const Scratch scratch;
  const Path path = scratch.write("a.json", "\xEF\xBB\xBF{\r\n\"a\": {\"b\": \"text\",}, // note\r\n}");
  const Field inner = Field::read(path)["a"]["b"];
  EXPECT_EQ(inner.string(), "text");
  EXPECT_EQ(inner.file(), path);
  EXPECT_THAT(error_of([&] { Field::read(path, 5); }), HasSubstr("larger than"));
  EXPECT_THAT(error_of([&] { Field::read(scratch.write("b.json", " \n")); }), HasSubstr("b.json: it is empty"));
}

TEST(Field, ShortensALongKeyInThePlacesBelowIt) {
  const std::string key = "first" + std::string(5000, '-') + "last";
  const Field root = field("{\"" + key + "\": [1]}");
  for (const Field& list : {root[key], root.members()[0].second}) {
    try {
      list.items()[0].string();
      ADD_FAILURE();
    } catch (const Error& error) {
      EXPECT_THAT(error.problem().place, testing::MatchesRegex(R"(first-{1,99}\.\.\.-{1,99}last\[0\])"));
    }
  }
}

TEST(Field, NullExistsButIsNotPresent) {
  const Field root = field(R"({"null": null, "zero": 0})");
  EXPECT_TRUE(root["null"].exists());
  EXPECT_FALSE(root["null"].present());
  EXPECT_FALSE(root["none"]["below"].exists());
  EXPECT_EQ(root["null"].or_else(root["zero"]).integer(), 0);
  EXPECT_THAT(error_of([&] { root["new"].or_else(root["old"]).integer(); }), StartsWith("a.json: new: it is missing"));
}

TEST(Field, FallbacksStandForMissingAndNullOnly) {
  const Field root = field(R"({"null": null, "zero": 0, "no": false})");
  EXPECT_EQ(root["null"].count_or(3), 3);
  EXPECT_EQ(root["none"].string_or("text"), "text");
  EXPECT_EQ(root["zero"].integer_or(3), 0);
  EXPECT_EQ(root["zero"].number_or(3), 0);
  EXPECT_FALSE(root["no"].boolean_or(true));
  EXPECT_THAT(error_of([&] { root["zero"].boolean_or(true); }), HasSubstr("should be true or false, but is 0"));
}

TEST(Field, WholeNumbersAreExact) {
  EXPECT_EQ(field("9223372036854775807").integer(), INT64_MAX);
  EXPECT_EQ(field("4e3").integer(), 4000);
  for (const char* text : {"1.5", "1e+17", "9223372036854775808", "NaN", "Infinity", "true", "\"1\""}) {
    EXPECT_THAT(error_of([&] { field(text).integer(); }), HasSubstr(std::string("a whole number, but is ") + text));
  }
}

TEST(Field, CountsArePositiveAndBounded) {
  EXPECT_EQ(field("2147483647").count(), Field::kMaxCount);
  for (const char* text : {"0", "-1", "2147483648"}) {
    EXPECT_THAT(error_of([&] { field(text).count(); }), HasSubstr("from 1 to 2147483647"));
  }
}

TEST(Field, NumbersIncludeTransformersSpecialFloats) {
  EXPECT_EQ(field("1e-05").number(), 1e-5);
  EXPECT_EQ(field(R"({"__float__": "-Infinity"})").number(), -HUGE_VAL);
  EXPECT_THAT(error_of([] { field(R"({"__float__": "big"})").number(); }), HasSubstr("a number"));
}

TEST(Field, ErrorsNameThePathOfKeys) {
  const Field root(parse_json(R"({"a": [0, {"b": 1}]})", JsonSyntax::kStrict, ""), "a.jsonl", "line 7");
  const Field inner = root["a"].items().at(1).members().at(0).second;
  EXPECT_THAT(error_of([&] { inner.string(); }), StartsWith("a.jsonl: line 7: a[1].b: it should be a string"));
  EXPECT_THAT(error_of([&] { inner["c"]; }), HasSubstr("a[1].b: it should be an object"));
  EXPECT_THAT(error_of([&] { root["a"].members(); }), HasSubstr("a: it should be an object"));
  EXPECT_THAT(error_of([&] { root.items(); }), StartsWith("a.jsonl: line 7: it should be a list"));
}

}  // namespace
}  // namespace tare
