#include "base/file.h"

#include <sys/stat.h>

#include <cerrno>
#include <optional>
#include <thread>

#include "base/sizes.h"
#include "support/scratch.h"

namespace tare {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class FileTest : public testing::Test {
 protected:
  void TearDown() override { inject_file_fault({}); }

  std::string contents(const Path& name) const { return read_file(scratch_ / name, 8 * kMiB); }

  Scratch scratch_;
};

TEST_F(FileTest, WritesAndReadsAtOffsetsPast4GiB) {
  const File file = File::create(scratch_ / "sparse");
  file.write(5 * kGiB, "abc");
  EXPECT_EQ(file.size(), (5 * kGiB) + 3);
  std::string text(3, '?');
  file.read((5 * kGiB) - 1, std::as_writable_bytes(std::span(text)));
  EXPECT_EQ(text, std::string("\0ab", 3));
  file.resize(2);
  EXPECT_THAT(error_of([&] { file.read(0, std::as_writable_bytes(std::span(text))); }), HasSubstr("ends at byte 2"));
}

TEST_F(FileTest, OnlyCreateEmpties) {
  const Path path = scratch_.write("a", "abc");
  EXPECT_EQ(File::open_or_create(path).size(), 3);
  EXPECT_EQ(File::create(path).size(), 0);
}

TEST_F(FileTest, ATemporaryFileHasNoName) {
  const File file = File::temporary(scratch_.folder());
  file.write(0, "abc");
  EXPECT_EQ(file.size(), 3);
  EXPECT_THAT(list_folder(scratch_.folder()), ElementsAre());
}

TEST_F(FileTest, AWrongPathIsTheInputsFault) {
  const Path file = scratch_.write("file", "");
  EXPECT_THAT(error_of([&] { File::open(scratch_ / "none"); }), HasSubstr("none: cannot open it"));
  EXPECT_THAT(error_of([&] { File::open(scratch_.folder()); }), HasSubstr("not a regular file"));
  EXPECT_THAT(error_of([&] { read_file(scratch_.folder(), kMiB); }), HasSubstr("directory"));
  EXPECT_THAT(error_of([&] { read_file(scratch_.folder(), 1); }), HasSubstr("directory"));
  EXPECT_THAT(error_of([&] { File::create(file / "below"); }), HasSubstr("cannot create it"));
  EXPECT_THAT(error_of([&] { make_folders(file); }), HasSubstr("cannot create it"));
  EXPECT_THAT(error_of([&] { list_folder(file); }), HasSubstr("cannot list it"));
  EXPECT_THAT(error_of([&] { real_path(""); }), HasSubstr("cannot resolve it"));
}

TEST_F(FileTest, APipeIsReadWholeButNotOpened) {
  const Path pipe = scratch_ / "pipe";
  ASSERT_EQ(::mkfifo(pipe.c_str(), 0600), 0);
  EXPECT_THAT(error_of([&] { File::open(pipe); }), HasSubstr("not a regular file"));
  const std::jthread writer([&] {
    FILE* stream = std::fopen(pipe.c_str(), "w");
    ASSERT_NE(stream, nullptr);
    std::fputs("abc", stream);
    std::fclose(stream);
  });
  EXPECT_EQ(read_file(pipe, 3), "abc");
}

TEST_F(FileTest, ReadingStopsAtTheLimit) {
  const Path path = scratch_.write("a", "abc");
  EXPECT_EQ(read_file(path, 3), "abc");
  EXPECT_THAT(error_of([&] { read_file(path, 2); }), HasSubstr("larger than 2 B"));
  EXPECT_THAT(error_of([] { read_file("/dev/zero", 100'000); }), HasSubstr("larger than 100 kB"));
}

TEST_F(FileTest, CopiesFilesOfAnyLength) {
  for (const int64_t size : {int64_t{0}, kMiB, (2 * kMiB) + 5}) {
    std::string text(size, '\0');
    for (int64_t i = 0; i < size; ++i) text[i] = static_cast<char>(i % 251);
    write_file(scratch_ / "from", text);
    copy_contents(scratch_ / "from", scratch_ / "to");
    EXPECT_TRUE(contents("to") == text) << size;
  }
}

TEST_F(FileTest, ALockLastsUntilItsFileCloses) {
  const File other = File::create(scratch_ / "lock");
  {
    std::optional first = File::open_or_create(scratch_ / "lock");
    EXPECT_TRUE(first->try_lock());
    const File moved = std::move(*first);
    first.reset();
    EXPECT_FALSE(other.try_lock());
  }
  EXPECT_TRUE(other.try_lock());
}

TEST_F(FileTest, KindsFollowLinksAndListsAreSorted) {
  scratch_.write("c/file", "");
  make_link("c/file", scratch_ / "b");
  make_link("none", scratch_ / "a");
  EXPECT_THAT(list_folder(scratch_.folder()), ElementsAre(scratch_ / "a", scratch_ / "b", scratch_ / "c"));
  EXPECT_TRUE(is_file(scratch_ / "b"));
  EXPECT_FALSE(is_folder(scratch_ / "b"));
  EXPECT_FALSE(path_exists(scratch_ / "a"));
  make_link("c", scratch_ / "a");
  EXPECT_TRUE(is_folder(scratch_ / "a"));
}

TEST_F(FileTest, WithinGoesByRealPathsAndWholeNames) {
  scratch_.write("model/file", "");
  make_link("..", scratch_ / "model/up");
  const Path model = scratch_ / "model";
  EXPECT_TRUE(is_within(model, model / ""));
  EXPECT_TRUE(is_within(model / "not/yet", model));
  EXPECT_TRUE(is_within(model / "up/model/file", model));
  EXPECT_TRUE(is_within(model, "/"));
  EXPECT_FALSE(is_within(scratch_ / "model2", model));
  EXPECT_FALSE(is_within(model / "up/other", model));
  EXPECT_FALSE(is_within(model / "not/../../other", model));
  EXPECT_FALSE(is_within(model / "not/../up/other", model));
  EXPECT_FALSE(is_within(scratch_.folder(), model));
}

TEST_F(FileTest, RemovingDoesNotFollowLinks) {
  scratch_.write("kept/file", "abc");
  make_folders(scratch_ / "gone/below");
  make_link("../kept", scratch_ / "gone/link");
  remove_path(scratch_ / "gone");
  remove_path(scratch_ / "gone");
  EXPECT_THAT(list_folder(scratch_.folder()), ElementsAre(scratch_ / "kept"));
  EXPECT_EQ(contents("kept/file"), "abc");
}

TEST_F(FileTest, ALinkThatFailsLeavesNothing) {
  scratch_.write("taken/file", "");
  EXPECT_THAT(error_of([&] { make_link("target", scratch_ / "taken"); }), HasSubstr("taken"));
  EXPECT_THAT(list_folder(scratch_.folder()), ElementsAre(scratch_ / "taken"));
}

TEST_F(FileTest, EveryWriteSyncAndRenameCanBeMadeToFail) {
  for (const std::string failing : {"write", "sync", "rename"}) {
    inject_file_fault(
        [&](std::string_view operation, const Path& /*path*/) { return operation == failing ? ENOSPC : 0; });
    const auto save = [&] {
      write_file(scratch_ / "aside", "abc");
      rename_path(scratch_ / "aside", scratch_ / "final");
    };
    EXPECT_THAT(error_of(save, Fault::kMachine),
                testing::AllOf(HasSubstr("aside: cannot " + failing), HasSubstr("the disk is full")));
    EXPECT_FALSE(path_exists(scratch_ / "final"));
  }
}

TEST_F(FileTest, FreeSpaceNeedsAFolder) {
  EXPECT_GT(free_space(scratch_.folder()), 0);
  EXPECT_THAT(error_of([&] { free_space(scratch_ / "none"); }), HasSubstr("none"));
}

}  // namespace
}  // namespace tare
