#include "graph/inputs/image.h"

#include <thread>

#include "support/damage.h"
#include "support/scratch.h"

namespace tare {
namespace {

using namespace std::string_literals;
using namespace std::string_view_literals;
using testing::HasSubstr;
using Bytes = std::vector<uint8_t>;

// By Pillow, 3 wide and 2 high, with the values 0, 10, ... 170.
constexpr std::string_view kRgbPng =
    "\211PNG\15\12\32\12\0\0\0\15IHDR\0\0\0\3\0\0\0\2\10\2\0\0\0\22\26\361M\0\0\0\27IDATx\234cd\340\22\221\223\223"
    "\223\223\223c\211\212\212\202\260\0\26\274\2\232\207.\263\214\0\0\0\0IEND\256B`\202"sv;
constexpr std::string_view kAlphaPng =
    "\211PNG\15\12\32\12\0\0\0\15IHDR\0\0\0\3\0\0\0\2\10\6\0\0\0\235tf\32\0\0\0\33IDATx\234cd\340\22a\227\223\223c"
    "\220\223\223c`\211\212\212b\200q\0\37\204\2\241nh\354x\0\0\0\0IEND\256B`\202"sv;
constexpr std::string_view kPalettePng =
    "\211PNG\15\12\32\12\0\0\0\15IHDR\0\0\0\3\0\0\0\2\4\3\0\0\0oZ{)\0\0\0\22PLTE\226\240\252x\202\214Zdn<FP\36(2\0"
    "\12\24[\356\22}\0\0\0\2tRNS\377\0\345\2670J\0\0\0\16IDATx\234c\14\271\303\240\310\0\0\5b\1S\274\375\317\326\0"
    "\0\0\0IEND\256B`\202"sv;

// Grey, 1 to 6. The first has them as the high bytes of 16 bits, and the last has the orientation 6.
constexpr std::string_view kDeepPng =
    "\211PNG\15\12\32\12\0\0\0\15IHDR\0\0\0\3\0\0\0\2\20\0\0\0\0\350\217\345\205\0\0\0\26IDATx\234cd<\301\310\300"
    "\310\300\302\314\300\310\300\310\0\0\11\321\0\3265<\264\226\0\0\0\0IEND\256B`\202"sv;
constexpr std::string_view kInterlacedPng =
    "\211PNG\15\12\32\12\0\0\0\15IHDR\0\0\0\3\0\0\0\2\10\0\0\0\1\317\30\11P\0\0\0\22IDATx\234c`d`f`b`ae\3\0\0N\0"
    "\0261!\320,\0\0\0\0IEND\256B`\202"sv;
constexpr std::string_view kTurnedPng =
    "\211PNG\15\12\32\12\0\0\0\15IHDR\0\0\0\3\0\0\0\2\10\0\0\0\0\270\379\306\0\0\0\32eXIfMM\0*\0\0\0\10\0\1\1\22\0"
    "\3\0\0\0\1\0\6\0\0\0\0\0\0\326gKi\0\0\0\20IDATx\234cddddafd\4\0\0>\0\16\264N\77\177\0\0\0\0IEND\256B`\202"sv;

// A header of 20000 x 10001 pixels.
constexpr std::string_view kHugePng =
    "\211PNG\15\12\32\12\0\0\0\15IHDR\0\0N \0\0'\21\10\0\0\0\0\27\23\304\333\0\0\0\11IDATx\234c\0\0\0\1\0\1^\377}"
    "\371\0\0\0\0IEND\256B`\202"sv;

// By Pillow at quality 100, 3 wide and 2 high: grey 10 to 60, and twice the colour (200, 100, 50).
constexpr std::string_view kGreyJpeg =
    "\377\330\377\340\0\20JFIF\0\1\1\0\0\1\0\1\0\0\377\333\0C\0\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1"
    "\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\377\300\0\13\10\0\2\0\3\1\1\21\0"
    "\377\304\0\24\0\1\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\12\377\304\0\35\20\0\1\2\7\0\0\0\0\0\0\0\0\0\0\0\0\5\2\6\0\26&"
    "4ERd\377\332\0\10\1\1\0\0\77\0004mv\253b_\25N\1\265N\34~\312\347\217\377\331"sv;
constexpr std::string_view kProgressiveJpeg =
    "\377\330\377\340\0\20JFIF\0\1\1\0\0\1\0\1\0\0\377\333\0C\0\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1"
    "\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\377\333\0C\1\1\1\1\1\1\1\1\1\1\1"
    "\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1"
    "\377\302\0\21\10\0\2\0\3\3\1\42\0\2\21\1\3\21\1\377\304\0\25\0\1\1\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\5\377\304\0"
    "\24\1\1\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\10\377\332\0\14\3\1\0\2\20\3\20\0\0\1\236\12\355\217\377\304\0\24\20\1\0"
    "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\377\332\0\10\1\1\0\1\5\2\177\377\304\0\24\21\1\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"
    "\377\332\0\10\1\3\1\1\77\1\177\377\304\0\24\21\1\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\377\332\0\10\1\2\1\1\77\1\177"
    "\377\304\0\24\20\1\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\377\332\0\10\1\1\0\6\77\2\177\377\304\0\24\20\1\0\0\0\0\0\0"
    "\0\0\0\0\0\0\0\0\0\0\377\332\0\10\1\1\0\1\77!\177\377\332\0\14\3\1\0\2\0\3\0\0\0\20\3\377\304\0\24\21\1\0\0\0"
    "\0\0\0\0\0\0\0\0\0\0\0\0\0\377\332\0\10\1\3\1\1\77\20\177\377\304\0\24\21\1\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"
    "\377\332\0\10\1\2\1\1\77\20\177\377\304\0\24\20\1\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\377\332\0\10\1\1\0\1\77\20"
    "\177\377\331"sv;
constexpr std::string_view kCmykJpeg =
    "\377\330\377\356\0\16Adobe\0d\0\0\0\0\0\377\333\0C\0\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1"
    "\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\377\300\0\24\10\0\2\0\3\4C\21\0M\21\0Y"
    "\21\0K\21\0\377\304\0\25\0\1\1\0\0\0\0\0\0\0\0\0\0\0\0\0\0\12\0\377\304\0\24\20\1\0\0\0\0\0\0\0\0\0\0\0\0\0\0"
    "\0\0\377\332\0\16\4C\0M\0Y\0K\0\0\77\0\177\10\177\311\1\377\331"sv;

Image decoded(std::string_view bytes) { return decode_image(bytes, "a.img"); }

std::string image_refusal(std::string_view bytes) {
  return error_of([&] { decoded(bytes); });
}

Image grey(int64_t height, int64_t width, const Bytes& values) {
  Image image{.height = height, .width = width};
  for (const uint8_t value : values) image.rgb.insert(image.rgb.end(), 3, value);
  return image;
}

void expect_image(const Image& image, const Image& wanted, int tolerance = 0) {
  EXPECT_EQ(image.height, wanted.height);
  EXPECT_EQ(image.width, wanted.width);
  ASSERT_EQ(image.rgb.size(), wanted.rgb.size());
  for (size_t i = 0; i < image.rgb.size(); ++i) EXPECT_NEAR(image.rgb[i], wanted.rgb[i], tolerance) << i;
}

Image grey_jpeg() { return grey(2, 3, {10, 20, 30, 40, 50, 60}); }

std::string with_orientation(char orientation, bool big_endian) {
  const std::string tiff = big_endian ? "MM\0*\0\0\0\10\0\1\1\22\0\3\0\0\0\1\0"s + orientation + "\0\0"s
                                      : "II*\0\10\0\0\0\1\0\22\1\3\0\1\0\0\0"s + orientation + "\0\0\0"s;
  return std::string(kGreyJpeg).insert(2, "\xFF\xE1\0\36Exif\0\0"s + tiff);
}

TEST(Image, ReadsEveryKindOfPng) {
  Image colours{.height = 2, .width = 3};
  for (int i = 0; i < 18; ++i) colours.rgb.push_back(10 * i);
  for (const std::string_view png : {kRgbPng, kAlphaPng, kPalettePng}) expect_image(decoded(png), colours);
  for (const std::string_view png : {kDeepPng, kInterlacedPng})
    expect_image(decoded(png), grey(2, 3, {1, 2, 3, 4, 5, 6}));
}

TEST(Image, ReadsEveryKindOfJpeg) {
  expect_image(decoded(kGreyJpeg), grey_jpeg(), 1);
  Image orange{.height = 2, .width = 3};
  for (int i = 0; i < 6; ++i) orange.rgb.insert(orange.rgb.end(), {200, 100, 50});
  for (const std::string_view jpeg : {kProgressiveJpeg, kCmykJpeg}) expect_image(decoded(jpeg), orange, 1);
}

TEST(Image, AppliesTheOrientation) {
  const std::vector<Image> wanted = {grey(2, 3, {10, 20, 30, 40, 50, 60}), grey(2, 3, {30, 20, 10, 60, 50, 40}),
                                     grey(2, 3, {60, 50, 40, 30, 20, 10}), grey(2, 3, {40, 50, 60, 10, 20, 30}),
                                     grey(3, 2, {10, 40, 20, 50, 30, 60}), grey(3, 2, {40, 10, 50, 20, 60, 30}),
                                     grey(3, 2, {60, 30, 50, 20, 40, 10}), grey(3, 2, {30, 60, 20, 50, 10, 40})};
  for (const bool big_endian : {false, true}) {
    for (char i = 1; i <= 8; ++i) expect_image(decoded(with_orientation(i, big_endian)), wanted[i - 1], 1);
    expect_image(decoded(with_orientation(9, big_endian)), grey_jpeg(), 1);
  }
  expect_image(decoded(kTurnedPng), grey(3, 2, {4, 1, 5, 2, 6, 3}));
}

TEST(Image, TellsPaddingFromDamage) {
  const size_t end = kGreyJpeg.size() - 2;
  expect_image(decoded(std::string(kGreyJpeg) + "trailer"), grey_jpeg(), 1);
  expect_image(decoded(std::string(kGreyJpeg).insert(kGreyJpeg.find("\xFF\xDB"), "gap")), grey_jpeg(), 1);
  expect_image(decoded(std::string(kGreyJpeg).insert(end, 40, '\0')), grey_jpeg(), 1);
  EXPECT_THAT(image_refusal(std::string(kGreyJpeg).insert(end, 40, 'x')), HasSubstr("extraneous bytes"));
  EXPECT_THAT(image_refusal(std::string(kGreyJpeg).erase(end - 10, 10)), HasSubstr("premature end"));
  EXPECT_THAT(image_refusal(std::string(kRgbPng).replace(kRgbPng.find("IDAT") + 8, 1, "x")), HasSubstr("damaged"));
}

TEST(Image, RefusesTooManyPixelsOrScans) {
  EXPECT_THAT(image_refusal(kHugePng),
              HasSubstr("a.img: its 20000 x 10001 pixels are more than the limit of 200 megapixels"));
  EXPECT_THAT(image_refusal(std::string(kGreyJpeg).replace(kGreyJpeg.find("\xFF\xC0") + 5, 4, "NNNN")),
              HasSubstr("20046 x 20046"));

  // The first scan, made to give whole coefficients, is valid any number of times.
  const size_t start = kProgressiveJpeg.find("\xFF\xDA");
  std::string scan(kProgressiveJpeg.substr(start, kProgressiveJpeg.find("\xFF\xC4", start) - start));
  scan[13] = 0;
  std::string jpeg(kProgressiveJpeg.substr(0, start));
  for (int i = 0; i < 300; ++i) jpeg += scan;
  EXPECT_THAT(image_refusal(jpeg + "\xFF\xD9"), HasSubstr("more than 256 scans"));
}

TEST(Image, NamesOtherFormats) {
  EXPECT_EQ(image_refusal("RIFF....WEBPVP8 "),
            "a.img: its format is WebP, which tare does not read\n  fix: save it as JPEG or PNG");
  EXPECT_THAT(image_refusal("BM......"), HasSubstr("BMP"));
  EXPECT_THAT(image_refusal("GIF89a"), HasSubstr("GIF"));
  EXPECT_THAT(image_refusal("....ftypheic"), HasSubstr("HEIC"));
  EXPECT_THAT(image_refusal("<html>"), HasSubstr("neither a JPEG nor a PNG"));
  EXPECT_THAT(image_refusal("version https://git-lfs.github.com/spec/v1\n"), HasSubstr("Git LFS pointer"));
}

TEST(Image, SurvivesDamageInSilence) {
  const std::string turned = with_orientation(6, true);
  testing::internal::CaptureStderr();
  for (const std::string_view file : {kPalettePng, kTurnedPng, kProgressiveJpeg, kCmykJpeg, std::string_view(turned)}) {
    expect_survives_damage(file, [](std::string_view bytes) {
      const Image image = decoded(bytes);
      EXPECT_EQ(std::ssize(image.rgb), image.height * image.width * 3);
    });
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST(Image, DecodesAndFailsOnSeveralThreads) {
  std::vector<std::jthread> threads;
  for (const std::string_view file : {kRgbPng, kInterlacedPng, kGreyJpeg, kProgressiveJpeg}) {
    threads.emplace_back([file, wanted = decoded(file)] {
      for (int i = 0; i < 100; ++i) {
        expect_image(decoded(file), wanted);
        EXPECT_THAT(image_refusal(file.substr(0, file.size() - 5)), HasSubstr("truncated"));
      }
    });
  }
}

TEST(Image, ResizesFromPixelCentres) {
  expect_image(resize_image(grey_jpeg(), 2, 3), grey_jpeg());
  expect_image(resize_image(grey(1, 2, {0, 100}), 1, 4), grey(1, 4, {0, 25, 75, 100}));
  expect_image(resize_image(grey(2, 1, {0, 100}), 4, 1), grey(4, 1, {0, 25, 75, 100}));
  expect_image(resize_image(grey(1, 6, {255, 7, 255, 255, 9, 255}), 1, 2), grey(1, 2, {7, 9}));
  expect_image(resize_image(decoded(kRgbPng), 1, 1), {.height = 1, .width = 1, .rgb = {75, 85, 95}});
}

}  // namespace
}  // namespace tare
