#include "io/text_file.h"

#include "base/sizes.h"
#include "support/scratch.h"

namespace tare {
namespace {

using namespace std::string_view_literals;
using testing::HasSubstr;

std::string text_of(std::string_view bytes) {
  const Scratch scratch;
  return read_text(scratch.write("a.txt", bytes), kKiB);
}

std::string refusal_of(std::string_view bytes) {
  return error_of([&] { text_of(bytes); });
}

template <class Unit>
std::string bytes_of(std::basic_string_view<Unit> units, bool big_endian) {
  std::string bytes;
  for (const Unit unit : units) {
    for (size_t i = 0; i < sizeof(Unit); ++i) {
      bytes += static_cast<char>(unit >> (8 * (big_endian ? sizeof(Unit) - 1 - i : i)));
    }
  }
  return bytes;
}

TEST(TextFile, EveryEncodingGivesTheSameText) {
  constexpr std::string_view kText = "aé€😀\n";
  EXPECT_EQ(text_of(kText), kText);
  EXPECT_EQ(text_of("\uFEFF\uFEFFaé€😀\n"), kText);
  for (const bool big_endian : {false, true}) {
    EXPECT_EQ(text_of(bytes_of(u"\uFEFFaé€😀\r\n"sv, big_endian)), kText);
    EXPECT_EQ(text_of(bytes_of(U"\uFEFFaé€😀\r\n"sv, big_endian)), kText);
  }
  EXPECT_EQ(text_of(""), "");
}

TEST(TextFile, LineEndsBecomeLineFeeds) { EXPECT_EQ(text_of("a\r\nb\rc\n\r\r\nd\r"), "a\nb\nc\n\n\nd\n"); }

TEST(TextFile, OtherBytesAreRefusedWithTheirLine) {
  EXPECT_THAT(refusal_of("a\r\ncaf\xE9 "), HasSubstr("a.txt: line 2: the byte 0xE9 is not UTF-8"));
  EXPECT_THAT(refusal_of("\xE2\x82"), HasSubstr("0xE2"));
  EXPECT_THAT(refusal_of("\xC0\x80"), HasSubstr("0xC0"));
  EXPECT_THAT(refusal_of("\xED\xA0\x80"), HasSubstr("0xED"));
  EXPECT_THAT(refusal_of(bytes_of(u"no mark"sv, false)), HasSubstr("zero byte"));
}

TEST(TextFile, BrokenWideTextIsRefused) {
  EXPECT_THAT(refusal_of("\xFE\xFF\0\n\0"sv), HasSubstr("line 2: it holds an invalid or incomplete"));
  EXPECT_THAT(refusal_of("\xFE\xFF\xD8\0"sv), HasSubstr("incomplete UTF-16"));
  EXPECT_THAT(refusal_of("\xFE\xFF\xD8\0\0x"sv), HasSubstr("invalid or incomplete UTF-16"));
  EXPECT_THAT(refusal_of("\xFE\xFF\xDC\0"sv), HasSubstr("invalid or incomplete UTF-16"));
  EXPECT_THAT(refusal_of("\0\0\xFE\xFF\xFF\xFF\xFF\xFF"sv), HasSubstr("invalid or incomplete UTF-16 or UTF-32"));
}

// With each shift, the reader's pieces end at another place in the characters and line ends.
TEST(TextFile, ReadingInPiecesGivesTheSameText) {
  const Scratch scratch;
  const auto check = [&](const std::string& bytes) {
    const Path path = scratch.write("a.txt", bytes);
    const File file = File::open_stream(path);
    TextReader reader(path, [&](int64_t count) { return file.read_next(count); });
    std::string text;
    int pieces = 0;
    while (reader.read_more(text)) ++pieces;
    EXPECT_GT(pieces, 1);
    EXPECT_TRUE(text == read_text(path, kMiB));
  };
  for (size_t shift = 0; shift < 15; ++shift) {
    std::string narrow = "\uFEFF" + std::string(shift, 'x');
    std::u16string wide = u"\uFEFF" + std::u16string(shift, 'x');
    std::u32string widest = U"\uFEFF" + std::u32string(shift, 'x');
    for (int i = 0; i < 5000; ++i) {
      narrow += "é€😀\r\n\uFEFF\r";
      wide += u"é€😀\r\n\uFEFF\r";
      widest += U"é€😀\r\n\uFEFF\r";
    }
    check(narrow);
    check(bytes_of(std::u16string_view(wide), shift >= 8));
    check(bytes_of(std::u32string_view(widest), shift >= 8));
  }
}

TEST(TextFile, AnLfsPointerIsRefusedWithItsRemedy) {
  EXPECT_THAT(refusal_of("version https://git-lfs.github.com/spec/v1\n"), HasSubstr("git lfs pull"));
}

}  // namespace
}  // namespace tare
