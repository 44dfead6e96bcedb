#include "io/gguf_files.h"

#include <cstring>

#include "support/scratch.h"

namespace tare {
namespace {

using testing::AllOf;
using testing::HasSubstr;

const Json kGgufKeys =
    JsonObject{{"text", "a b"}, {"count", 7}, {"real", 1e-5}, {"flag", true}, {"list", {-1, 2}}, {"words", {"x", ""}}};

std::string gguf_file(const Json& keys = kGgufKeys, const std::string& first = "first") {
  GgufHeader header{keys, {{first, find_ggml_type("Q4_0"), {2, 32}}, {first + "2", find_ggml_type("F32"), {3}}}};
  std::string bytes = lay_out_gguf(header);
  bytes.resize(header.tensors[1].offset + header.tensors[1].bytes(), 'x');
  return bytes;
}

// Overwrites a number that lies this far after some text.
template <class Number>
std::string patched(std::string_view text, size_t distance, Number value) {
  std::string bytes = gguf_file();
  std::memcpy(&bytes[bytes.find(text) + text.size() + distance], &value, sizeof(value));
  return bytes;
}

std::string gguf_refusal(const Path& path) {
  return error_of([&] { read_gguf(path); });
}

TEST(Gguf, ReadsWhatItWrote) {
  const Scratch scratch;
  const GgufFiles files = read_gguf(scratch.write("a.gguf", gguf_file()));
  EXPECT_EQ(dump_json(files.keys.json()), dump_json(kGgufKeys));
  EXPECT_EQ(files.find("first")->shape, (Shape{2, 32}));
  EXPECT_EQ(files.find("first2")->offset - files.find("first")->offset, 64);
}

TEST(Gguf, RefusesAFileCutAtAnyLength) {
  const Scratch scratch;
  const std::string whole = gguf_file();
  for (size_t length = 4; length < whole.size(); ++length) {
    EXPECT_THAT(gguf_refusal(scratch.write("a.gguf", whole.substr(0, length))),
                AllOf(HasSubstr("a.gguf"), HasSubstr("finish the download")))
        << length;
  }
}

TEST(Gguf, RefusesBrokenFiles) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"version https://git-lfs", "does not start with"},
      {patched("GGUF", 0, 1U), "version 1"},
      {patched("GGUF", 0, 3U << 24), "big-endian"},
      {patched("GGUF", 4, UINT64_MAX), "tensors, over the limit"},
      {patched("GGUF", 12, uint64_t{5000}), "keys, over the limit"},
      {patched("count", 0, 13U), "count: its value has the type 13"},
      {patched("text", 4, UINT64_MAX), "ends inside its header"},
      {patched("list", 4, 9U), "list of lists"},
      {patched("list", 8, uint64_t{1} << 40), "values, over the limit"},
      {patched("first", 0, 5U), "5 axes"},
      {patched("first", 4, uint64_t{48}), "do not divide into Q4_0's blocks"},
      {patched("first", 4, uint64_t{0}), "empty"},
      {patched("first", 12, uint64_t{1} << 62), "larger than any tensor"},
      {patched("first", 20, 99U), "first: it has the type 99"},
      {patched("first2", 16, uint64_t{96}), "first2: its offset is 96, but the tensors before it end at 64"},
      {gguf_file(JsonObject{{"general.alignment", 24}}), "power of two"},
  };
  const Scratch scratch;
  for (const auto& [bytes, cause] : cases) EXPECT_THAT(gguf_refusal(scratch.write("a.gguf", bytes)), HasSubstr(cause));
}

TEST(Gguf, FindsTheFilesOfASplitFromAnyOfThem) {
  const Scratch scratch;
  const auto part = [](int index) {
    return gguf_file(JsonObject{{"split.no", index}, {"split.count", 2}, {"split.tensors.count", 4}},
                     std::to_string(index));
  };
  const Path second = scratch.write("m-00002-of-00002.gguf", part(1));
  EXPECT_THAT(gguf_refusal(second), HasSubstr("m-00001-of-00002.gguf: it is missing"));
  scratch.write("m-00001-of-00002.gguf", part(1));
  EXPECT_THAT(gguf_refusal(second), HasSubstr("does not fit the file's name"));
  scratch.write("m-00001-of-00002.gguf", part(0));
  scratch.write("mmproj-F16.gguf", gguf_file());
  EXPECT_EQ(read_gguf(second).tensors.size(), 4);
  EXPECT_EQ(read_gguf(scratch.folder()).tensors.size(), 4);
  scratch.write("other.gguf", gguf_file());
  EXPECT_THAT(gguf_refusal(scratch.folder()), HasSubstr("2 GGUF models"));
}

}  // namespace
}  // namespace tare
