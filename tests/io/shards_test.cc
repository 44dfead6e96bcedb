#include <fmt/format.h>

#include "io/field.h"
#include "io/shard_reader.h"
#include "io/shard_writer.h"
#include "support/scratch.h"

namespace tare {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

std::string entry(std::string_view name, std::string_view dtype, std::string_view shape, std::string_view offsets) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{}]}})", name, dtype, shape, offsets);
}

std::string file_with(const std::string& entries, std::string_view data) {
  const uint64_t length = entries.size() + 2;
  return std::string(reinterpret_cast<const char*>(&length), 8) + "{" + entries + "}" + std::string(data);
}

std::string contents(const TensorSet& reader, const std::string& name) {
  std::string bytes(reader.find(name)->bytes(), '\0');
  reader.read(name, 0, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

std::string refusal(const Scratch& scratch) {
  return error_of([&] { read_shards(scratch.folder()); });
}

const std::string kFirst = entry("a", "U8", "4", "0,4");

TEST(Safetensors, TakesAnyOrderEmptyTensorsScalarsAndMetadata) {
  const Scratch scratch;
  scratch.write(kSingleWeightsFile, file_with(entry("b", "F32", "", "4,8") + "," + entry("none", "F16", "0,3", "4,4") +
                                                  R"(,"__metadata__":{"k":"v"},)" + kFirst + "  ",
                                              "abcdefgh"));
  const TensorSet reader = read_shards(scratch.folder());
  EXPECT_EQ(reader.tensors().size(), 3);
  EXPECT_EQ(contents(reader, "a"), "abcd");
  EXPECT_EQ(contents(reader, "b"), "efgh");
  EXPECT_EQ(contents(reader, "none"), "");
  EXPECT_EQ(reader.find("c"), nullptr);
}

TEST(Safetensors, RefusesAFileCutAtAnyLength) {
  const Scratch scratch;
  const std::string whole = file_with(kFirst + "," + entry("b", "F16", "2", "4,8"), "abcdefgh");
  for (size_t length = 0; length < whole.size(); ++length) {
    scratch.write(kSingleWeightsFile, whole.substr(0, length));
    EXPECT_THAT(refusal(scratch), AllOf(HasSubstr(kSingleWeightsFile), HasSubstr("truncated"))) << length;
  }
}

TEST(Safetensors, RefusesBrokenFiles) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {file_with(kFirst + "," + entry("b", "U8", "4", "2,6"), "abcdef"), "overlaps"},
      {file_with(kFirst + "," + entry("b", "U8", "4", "0,4"), "abcd"), "overlaps"},
      {file_with(kFirst + "," + entry("b", "U8", "1", "5,6"), "abcdef"), "gap"},
      {file_with(entry("a", "U8", "1", "9223372036854775806,9223372036854775807"), "a"), "gap"},
      {file_with(kFirst, "abcdef"), "2 bytes follow"},
      {file_with(kFirst + "," + entry("a", "U8", "1", "4,5"), "abcde"), "twice"},
      {file_with(entry("a", "F32", "4", "0,4"), "abcd"), "not the size of F32 [4]"},
      {file_with(entry("a", "F4", "3", "0,1"), "a"), "not the size of F4 [3]"},
      {file_with(entry("a", "U8", "4294967296,4294967296", "0,0"), ""), "no possible shape"},
      {file_with(entry("a", "U8", "0,4294967296,4294967296", "0,0"), ""), "no possible shape"},
      {file_with(entry("a", "U8", "-2,-2", "0,4"), "abcd"), "no possible shape"},
      {file_with(entry("a", "U8", "1.5", "0,1"), "a"), "shape"},
      {file_with(entry("a", "U8", "18446744073709551617", "0,1"), "a"), "shape"},
      {file_with(entry("a", "U7", "4", "0,4"), "abcd"), "U7"},
      {file_with(entry("a", "U8", "4", "4,0"), "abcd"), "a start and an end"},
      {file_with(entry("a", "U8", "4", "-4,0"), "abcd"), "a start and an end"},
      {file_with(entry("a", "U8", "4", "4"), "abcd"), "a start and an end"},
      {file_with(R"("a":{"dtype":"U8","shape":[]})", "a"), "data_offsets"},
      {file_with(R"("__metadata__":{"k":1})", ""), "__metadata__"},
      {file_with(kFirst + ",", "abcd"), "JSON"},
      {std::string(8, '\xFF') + "{}", "not a safetensors file"},
      {"<!DOCTYPE html><html></html>", "not a safetensors file"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "LFS"},
  };
  const Scratch scratch;
  for (const auto& [bytes, cause] : cases) {
    scratch.write(kSingleWeightsFile, bytes);
    EXPECT_THAT(refusal(scratch), AllOf(HasSubstr(kSingleWeightsFile), HasSubstr(cause))) << printable(bytes);
  }
}

TEST(ShardReader, RefusesBrokenIndexes) {
  const Scratch scratch;
  const Path outside = scratch.write("outside", file_with(kFirst, "abcd"));
  scratch.write("model/one", file_with(kFirst, "abcd"));
  scratch.write("model/again", file_with(kFirst, "abcd"));
  scratch.write("model/two", file_with(entry("b", "U8", "1", "0,1"), "e"));
  make_link(outside, scratch / "model/link");
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"({"a":"one","b":"three"})", "shard is missing"},
      {R"({"a":"two","b":"one"})", "it is not there"},
      {R"({"a":"one","c":"one"})", "it is not there"},
      {R"({"a":"one","b":"again"})", "a second time"},
      {R"({"a":"../outside"})", "inside this folder"},
      {fmt::format(R"({{"a":"{}"}})", outside.string()), "inside this folder"},
      {R"({"a":""})", "inside this folder"},
      {R"({"a":"link"})", "outside the model's folder"},
      {R"({"a":1})", "weight_map"},
      {"[]", "weight_map"},
      {"null", "weight_map"},
  };
  for (const auto& [map, cause] : cases) {
    scratch.write(Path("model") / kWeightsIndexFile, R"({"weight_map":)" + map + "}");
    EXPECT_THAT(error_of([&] { read_shards(scratch / "model"); }), HasSubstr(cause)) << map;
  }
}

TEST(ShardReader, SaysWhatAFolderLacksOrHasTwice) {
  const Scratch scratch;
  EXPECT_THAT(refusal(scratch), HasSubstr("neither"));
  scratch.write("pytorch_model.bin", "");
  EXPECT_THAT(refusal(scratch), HasSubstr("pickles"));
  scratch.write("model-1.safetensors", file_with(kFirst, "abcd"));
  EXPECT_THAT(refusal(scratch), HasSubstr("download the index"));
  scratch.write(kWeightsIndexFile, R"({"weight_map":{"a":"model-1.safetensors"}})");
  scratch.write(kSingleWeightsFile, file_with(kFirst, "abcd"));
  EXPECT_THAT(refusal(scratch), HasSubstr("both"));
}

const std::vector<TensorInfo> kTensors{
    {"a", DType::kU8, {3}}, {"b", DType::kF32, {}}, {"c", DType::kBf16, {2, 5}}, {"d", DType::kU8, {1}}};

std::vector<size_t> tensors_per_shard(int64_t shard_bytes) {
  std::vector<size_t> counts;
  for (const Shard& shard : plan_shards(kTensors, shard_bytes)) counts.push_back(shard.tensors.size());
  return counts;
}

TEST(PlanShards, SplitsWhereTheNextTensorWouldNotFit) {
  EXPECT_THAT(tensors_per_shard(28), ElementsAre(4));
  EXPECT_THAT(tensors_per_shard(27), ElementsAre(3, 1));
  EXPECT_THAT(tensors_per_shard(7), ElementsAre(2, 1, 1));
  EXPECT_THAT(tensors_per_shard(1), ElementsAre(1, 1, 1, 1));
}

TEST(Safetensors, AlignsEveryTensor) {
  std::vector<StoredTensor> placed;
  placed.reserve(kTensors.size());
  for (const TensorInfo& tensor : kTensors) placed.push_back({tensor});
  lay_out_header(placed);
  for (const StoredTensor& tensor : placed) EXPECT_EQ(tensor.offset % dtype_bytes(tensor.info.dtype), 0);
}

TEST(ShardWriter, TakesPiecesInAnyOrderAndLoadsOnlyWhenFinished) {
  const Scratch scratch;
  ShardWriter writer(scratch.folder(), plan_shards(kTensors, 7));
  const auto write = [&](const char* name, int64_t offset, std::string_view text) {
    writer.write(name, offset, std::as_bytes(std::span(text)));
  };
  write("c", 10, "klmnopqrst");
  write("a", 0, "123");
  write("d", 0, "!");
  write("c", 0, "abcdefghij");
  EXPECT_THROW(write("d", 1, "?"), std::logic_error);
  EXPECT_THROW(writer.finish(), std::logic_error);
  EXPECT_THAT(refusal(scratch), HasSubstr("missing"));
  write("b", 0, "4567");
  writer.finish();

  const TensorSet reader = read_shards(scratch.folder());
  EXPECT_EQ(contents(reader, "a") + contents(reader, "b") + contents(reader, "c") + contents(reader, "d"),
            "1234567abcdefghijklmnopqrst!");
  const Field index = Field::read(scratch / kWeightsIndexFile);
  EXPECT_EQ(index["metadata"]["total_size"].integer(), 28);
  EXPECT_EQ(index["weight_map"]["c"].string(), "model-00002-of-00003.safetensors");
}

}  // namespace
}  // namespace tare
