#include <gmock/gmock.h>

#include <random>

#include "layouts/part.h"

namespace tare {
namespace {

using Order = Packing::Order;

std::vector<std::byte> nibbles(const std::vector<int>& values) {
  std::vector<std::byte> bytes(values.size() / 2);
  for (size_t i = 0; i < values.size(); ++i) bytes[i / 2] |= static_cast<std::byte>((values[i] & 15) << (i % 2 * 4));
  return bytes;
}

template <class Word>
std::vector<Word> packed(const std::vector<std::byte>& held, DType dtype, const Packing& packing, int64_t rows,
                         int64_t cols) {
  const Grid grid = grid_of({Content::kCodes, {.dtype = dtype}, packing}, {.element = kInt4}, rows, cols);
  std::vector<Word> words(grid.word_rows * grid.word_cols);
  pack(held, 4, packing, grid, reinterpret_cast<std::byte*>(words.data()));
  return words;
}

TEST(Packing, PutsCodesWhereEachLayoutHasThem) {
  const std::vector<int> row{-8, -7, -6, -5, -4, -3, -2, -1};
  EXPECT_THAT(packed<uint32_t>(nibbles(row), DType::kI32, {.bits = 4, .offset = 8}, 1, 8),
              testing::ElementsAre(0x76543210));
  std::vector<int> columns;
  for (const int code : row) columns.insert(columns.end(), {code, 7});
  EXPECT_THAT(packed<uint32_t>(nibbles(columns), DType::kI32,
                               {.bits = 4, .across_rows = true, .order = Order::kAwq, .offset = 8}, 8, 2),
              testing::ElementsAre(0x75316420, 0xFFFFFFFF));
  EXPECT_THAT(packed<uint8_t>(nibbles({2, -7, 0, 4}), DType::kU8, {.bits = 4, .across_rows = true}, 2, 2),
              testing::ElementsAre(0x02, 0x49));
  EXPECT_THAT(packed<int8_t>(nibbles({2, -7}), DType::kI8, {.bits = 8}, 1, 2), testing::ElementsAre(2, -7));
}

TEST(Packing, ReadsAndWritesEntriesThatStraddleWords) {
  // Eleven entries of 3 bits are octal digits. The last, a 6, has two bits in one word and one in the next.
  const std::vector<uint32_t> words{02'10'76543210, 1};
  for (const bool across_rows : {false, true}) {
    const Packing packing{.bits = 3, .across_rows = across_rows, .offset = 4};
    const Grid grid = grid_of({Content::kCodes, {.dtype = DType::kI32}, packing}, {.element = integer_element(3)},
                              across_rows ? 11 : 1, across_rows ? 1 : 11);
    EXPECT_EQ(grid.bytes(), 8);
    std::vector<int8_t> held(11);
    unpack(reinterpret_cast<const std::byte*>(words.data()), packing, grid, 8, std::as_writable_bytes(std::span(held)));
    EXPECT_THAT(held, testing::ElementsAre(-4, -3, -2, -1, 0, 1, 2, 3, -4, -3, 2));
    std::vector<uint32_t> again(2, UINT32_MAX);
    pack(std::as_bytes(std::span(held)), 8, packing, grid, reinterpret_cast<std::byte*>(again.data()));
    EXPECT_EQ(again, words);
  }
}

TEST(Packing, PadsWithZeroBitsAndUnpacksWhatItPacked) {
  EXPECT_THAT(packed<uint32_t>(nibbles({7, 7}), DType::kI32, {.bits = 4, .offset = 8, .pad = 2}, 1, 2),
              testing::ElementsAre(0xFF, 0));
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    const int bits = trial % 2 == 0 ? 4 : 8;
    const Packing packing{
        .bits = bits, .across_rows = trial % 4 < 2, .offset = static_cast<int>(random() % 16), .pad = 1 + (trial % 3)};
    const auto rows = static_cast<int64_t>(1 + (random() % 20));
    const auto cols = static_cast<int64_t>(2 + (random() % 20 * 2));
    const Grid grid = grid_of({Content::kCodes, {.dtype = DType::kI32}, packing}, {}, rows, cols);
    std::vector<std::byte> held(rows * cols * bits / 8);
    for (std::byte& byte : held) byte = static_cast<std::byte>(random());
    std::vector<std::byte> words(grid.bytes());
    std::vector<std::byte> back(held.size());
    pack(held, bits, packing, grid, words.data());
    unpack(words.data(), packing, grid, bits, back);
    ASSERT_EQ(back, held) << trial;
  }
}

}  // namespace
}  // namespace tare
