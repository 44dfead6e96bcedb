#include "pipeline/staging.h"

#include <cerrno>

#include "support/scratch.h"
#include "support/tiny_checkpoint.h"

namespace tare {
namespace {

using testing::HasSubstr;
using Files = std::map<std::string, std::string>;

class StagingTest : public testing::Test {
 protected:
  void TearDown() override { inject_file_fault({}); }

  static Files checkpoint(const std::string& text) { return {{"config.json", text}, {"model.safetensors", text}}; }
  static void fill(const Staging& staging, const std::string& text) {
    for (const auto& [name, contents] : checkpoint(text)) write_file(staging.folder() / name, contents);
  }
  void save(const std::string& text, bool overwrite = false) const {
    Staging staging(out_, overwrite);
    fill(staging, text);
    staging.commit();
  }

  Scratch scratch_;
  Path out_ = scratch_ / "out";
};

TEST_F(StagingTest, RefusesAFileAndAForeignFolder) {
  scratch_.write("out", "mine");
  EXPECT_THAT(error_of([&] { save("new", true); }), HasSubstr("it is a file"));
  remove_path(out_);
  scratch_.write("out/config.json", "mine");
  EXPECT_THAT(error_of([&] { save("new", true); }), HasSubstr("is not a checkpoint"));
  EXPECT_EQ(files_in(out_), (Files{{"config.json", "mine"}}));
}

TEST_F(StagingTest, AnOverwriteRemovesNoFolderButTheChatTemplates) {
  save("old");
  scratch_.write("out/additional_chat_templates/tools.jinja", "old");
  save("new", true);
  EXPECT_EQ(files_in(out_), checkpoint("new"));
  const Path log = scratch_.write("out/runs/log", "mine");
  EXPECT_THAT(error_of([&] { save("newer", true); }), HasSubstr("the folder runs"));
  EXPECT_TRUE(path_exists(log));
}

TEST_F(StagingTest, KeepsHiddenFilesAndThoseThatArriveDuringTheRun) {
  const Path hidden = scratch_.write("out/.git/HEAD", "mine");
  Staging staging(out_, false);
  fill(staging, "new");
  const Path notes = scratch_.write("out/notes.txt", "mine");
  staging.commit();
  EXPECT_TRUE(path_exists(hidden));
  EXPECT_TRUE(path_exists(notes));
}

TEST_F(StagingTest, ASecondRunIsRefusedAndDisturbsNothing) {
  {
    Staging first(out_, false);
    fill(first, "first");
    EXPECT_THAT(error_of([&] { save("second", true); }), HasSubstr("another run"));
    first.commit();
  }
  EXPECT_EQ(files_in(out_), checkpoint("first"));
}

TEST_F(StagingTest, RefusesAJobLargerThanTheDisk) {
  EXPECT_THAT(error_of([&] { Staging(out_, false).require_space(INT64_MAX); }, Fault::kMachine), HasSubstr("free"));
  EXPECT_FALSE(path_exists(out_));
}

// A copy of the folder, taken at a step, is what a kill at that step would leave.
TEST_F(StagingTest, AKillAtAnyStepLeavesAWholeCheckpointOrNoneAndTheNextRunWorks) {
  save("old");
  std::vector<Path> leftovers;
  inject_file_fault([&](std::string_view /*operation*/, const Path& /*path*/) {
    leftovers.push_back(scratch_ / std::to_string(leftovers.size()));
    std::filesystem::copy(out_, leftovers.back(), std::filesystem::copy_options::recursive);
    return 0;
  });
  save("new", true);
  inject_file_fault({});
  EXPECT_GT(leftovers.size(), 10);
  for (const Path& leftover : leftovers) {
    out_ = leftover;
    Files files = files_in(out_);
    const bool loadable = files.contains("config.json");
    if (loadable) {
      EXPECT_EQ(files["config.json"], files["model.safetensors"]);
      EXPECT_THAT(error_of([&] { save("next"); }), HasSubstr("--overwrite"));
    } else {
      const Staging failed(out_, false);
    }
    save("next", loadable);
    EXPECT_EQ(files_in(out_), checkpoint("next"));
  }
}

TEST_F(StagingTest, OldFilesThatCannotBePutBackAreNotRemoved) {
  save("old");
  int renames = 0;
  inject_file_fault([&](std::string_view operation, const Path& /*path*/) {
    return operation == "rename" && ++renames > 3 ? EIO : 0;
  });
  error_of([&] { save("new", true); }, Fault::kMachine);
  EXPECT_FALSE(path_exists(out_ / "config.json"));
  EXPECT_EQ(files_in(out_ / ".tare-staging/old"), checkpoint("old"));
}

}  // namespace
}  // namespace tare
