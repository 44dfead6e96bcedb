#include "pipeline/resume/staging.h"

#include <cerrno>

#include "pipeline/resume/own_files.h"
#include "support/scratch.h"
#include "support/tiny_checkpoint.h"

namespace tare {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using Files = std::map<std::string, std::string>;

class StagingTest : public testing::Test {
 protected:
  void TearDown() override { inject_file_fault({}); }

  static Files checkpoint(const std::string& text) {
    return {{"config.json", text},
            {"model.safetensors", text},
            {"README.md", sealed("README.md", text)},
            {"pool", ""},
            {"pool/config.json", text}};
  }
  static void fill(const Staging& staging, const std::string& text) {
    make_folders(staging.folder() / "pool");
    for (const auto& [name, contents] : checkpoint(text)) {
      if (name != "pool") write_file(staging.folder() / name, contents);
    }
  }
  static Files listed_in(const Path& folder) {
    Files files = files_in(folder);
    EXPECT_EQ(files.erase(kManifestFile), 1);
    return files;
  }
  // With or without --overwrite, which it never advises.
  std::string refusal() const {
    const Files before = files_in(out_);
    EXPECT_THAT(error_of([&] { save("new", true); }), Not(HasSubstr("overwrite")));
    std::string message = error_of([&] { save("new"); });
    EXPECT_THAT(message, Not(HasSubstr("overwrite")));
    EXPECT_EQ(files_in(out_), before);
    return message;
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

TEST_F(StagingTest, RefusesAModelThatTareDidNotWrite) {
  scratch_.write("out/config.json", "mine");
  for (const char* weights : {"model.safetensors", "pytorch_model.bin", "adapter_model.safetensors"}) {
    scratch_.write(Path("out") / weights, "mine");
    EXPECT_THAT(refusal(), HasSubstr("a model that tare did not write"));
    make_folders(out_ / ".tare-staging");
    scratch_.write("out/.tare-staging/moving", "");
    EXPECT_THAT(error_of([&] { save("new", true); }), HasSubstr("a model that tare did not write"));
    remove_path(out_ / weights);
  }
}

TEST_F(StagingTest, RefusesAModelThatWasSavedOverItsOwn) {
  for (const char* name : {"model.safetensors", "config.json"}) {
    remove_path(out_);
    save("old");
    write_file(out_ / name, "odd");  // Of the same size.
    EXPECT_THAT(refusal(), AllOf(HasSubstr(name), HasSubstr("has changed")));
  }
}

TEST_F(StagingTest, AnOverwriteReplacesOnlyWhatTareWrote) {
  {
    Staging staging(out_, false);
    fill(staging, "old");
    make_folders(staging.folder() / "gone");
    write_file(staging.folder() / "gone/config.json", "old");
    staging.commit();
  }
  Files expected = checkpoint("new");
  for (const char* name : {"notes.txt", "runs/log", "pool/notes.txt", "README.md", "QUANTIZATION.md"}) {
    scratch_.write(Path("out") / name, expected[name] = "mine");
  }
  expected["runs"] = "";
  for (int round = 0; round < 2; ++round) {
    save("new", true);
    EXPECT_EQ(listed_in(out_), expected);
  }
}

TEST_F(StagingTest, AUsersFileOrLinkInTheWayIsRefused) {
  save("old");
  write_file(out_ / "pool/config.json", "mine");
  EXPECT_THAT(error_of([&] { save("new", true); }), HasSubstr("pool/config.json: the output needs this name"));
  write_file(out_ / "pool/config.json", "old");
  rename_path(out_ / "pool", scratch_ / "elsewhere");
  make_link(scratch_ / "elsewhere", out_ / "pool");
  EXPECT_THAT(error_of([&] { save("new", true); }), HasSubstr("pool: the output needs this name"));
  EXPECT_EQ(files_in(scratch_ / "elsewhere"), (Files{{"config.json", "old"}}));
}

TEST_F(StagingTest, AModelThatArrivesDuringTheRunStays) {
  save("old");
  Staging staging(out_, true);
  fill(staging, "new");
  write_file(out_ / "model.safetensors", "mine");
  EXPECT_THAT(error_of([&] { staging.commit(); }), HasSubstr("tare did not write"));
  EXPECT_EQ(read_file(out_ / "model.safetensors", kKiB), "mine");
}

TEST_F(StagingTest, ALogIsInNobodysWay) {
  const Path log = scratch_.write("out/slurm-7.out", "mine");
  save("new");
  EXPECT_EQ(read_file(log, kKiB), "mine");
}

TEST_F(StagingTest, GoesOnFromACommitThatTheFirstReleaseLeftHalfDone) {
  scratch_.write("out/.tare-staging/moving", "config.json/model.safetensors");
  scratch_.write("out/.tare-staging/scratch/resume.json", "{}");
  scratch_.write("out/.tare-staging/files/config.json", "new");
  scratch_.write("out/model.safetensors", "new");
  Staging(out_, false).commit();
  EXPECT_EQ(listed_in(out_), (Files{{"config.json", "new"}, {"model.safetensors", "new"}}));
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
  EXPECT_EQ(listed_in(out_), checkpoint("first"));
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
    EXPECT_EQ(listed_in(out_), checkpoint("next"));
  }
}

TEST_F(StagingTest, OldFilesThatCannotBePutBackAreNotRemoved) {
  save("old");
  int renames = 0;
  inject_file_fault([&](std::string_view operation, const Path& /*path*/) {
    return operation == "rename" && ++renames > 6 ? EIO : 0;
  });
  error_of([&] { save("new", true); }, Fault::kMachine);
  EXPECT_FALSE(path_exists(out_ / "config.json"));
  EXPECT_EQ(listed_in(out_ / ".tare-staging/old"), checkpoint("old"));
}

}  // namespace
}  // namespace tare
