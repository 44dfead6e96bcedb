// What needs no server. The rest is in tests/oracles/test_hub.py.
#include "hub/hub.h"

#include <sys/stat.h>

#include <cerrno>
#include <optional>

#include "base/sizes.h"
#include "hub/cache.h"
#include "support/scratch.h"

namespace tare {
namespace {

using testing::HasSubstr;

class Variable {
 public:
  Variable(const char* name, const char* value) : name_(name) {
    if (const char* before = std::getenv(name)) before_ = before;
    ::setenv(name, value, 1);
  }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable() { before_ ? ::setenv(name_, before_->c_str(), 1) : ::unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> before_;
};

class HubTest : public testing::Test {
 protected:
  void TearDown() override { inject_file_fault({}); }

  static std::string refusal_of(const std::string& name, const std::string& revision = "") {
    return error_of([&] { locate_model({.name = name, .revision = revision}); });
  }

  void add_config() const {
    cache_.add(commit_, config_, [](const File& partial) { partial.write(0, "{}"); }, [] {});
  }

  Scratch scratch_;
  Variable home_{"HF_HOME", scratch_.folder().c_str()};
  Variable cache_folder_{"HF_HUB_CACHE", scratch_.folder().c_str()};
  Variable offline_{"HF_HUB_OFFLINE", "1"};
  HubCache cache_{scratch_.folder(), "a/b"};
  std::string commit_ = std::string(40, 'c');
  HubFile config_{
      .name = "config.json", .hash = "9e26dfeeb6e641a33dae4961196235bdb965b21b", .size = 2};  // Git's, of "{}".
};

TEST_F(HubTest, AFolderIsItselfAndHasNoRevisions) {
  EXPECT_EQ(locate_model({.name = scratch_.folder()}), scratch_.folder());
  EXPECT_THAT(refusal_of(scratch_.folder(), "main"), HasSubstr("it is a folder"));
}

TEST_F(HubTest, WhatLooksLikeAPathIsNotTakenForARepository) {
  EXPECT_THAT(refusal_of(""), HasSubstr("empty"));
  EXPECT_THAT(refusal_of(scratch_.write("config.json", "{}")), HasSubstr("it is a file"));
  for (const char* name : {"/no/folder", "./none", "../none", "~/none"}) {
    EXPECT_THAT(refusal_of(name), HasSubstr("there is no such folder\n"));
  }
  for (const char* name : {"a/b/c", "a/", "a b", "a--b", "a/b..c", "a/-b", "a/b.git", "é", "https://a/b"}) {
    EXPECT_THAT(refusal_of(name), HasSubstr("not a hub name"));
  }
  for (const char* name : {"gpt2", "A_1/b-0.5"}) EXPECT_THAT(refusal_of(name), HasSubstr("not in the cache"));
}

TEST_F(HubTest, AMistypedPathIsNotTakenForARepository) {
  const Path before = std::filesystem::current_path();
  make_folders(scratch_ / "checkpoints");
  make_link("unmounted", scratch_ / "disk");
  std::filesystem::current_path(scratch_.folder());
  for (const char* name : {"checkpoints/v3", "disk/v3", "model.safetensors", "a/b.GGUF", "a/config.json", "b.onnx"}) {
    EXPECT_THAT(refusal_of(name), HasSubstr("not looked up on the hub")) << name;
  }
  for (const char* name : {"a/checkpoints", "Qwen/Qwen2.5-0.5B", "a/b-v0.1", "a/b-GGUF"}) {
    EXPECT_THAT(refusal_of(name), HasSubstr("not in the cache")) << name;
  }
  std::filesystem::current_path(before);
}

TEST_F(HubTest, OnlyContentsWithTheListedHashEnterTheCache) {
  const HubFile large{"large", "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad", 3};  // Of "abc".
  for (const auto& [file, right] : {std::pair(config_, "{}"), {large, "abc"}}) {
    const auto add = [&](const std::string& text) {
      cache_.add(commit_, file, [&](const File& partial) { partial.write(0, text); }, [] {});
    };
    EXPECT_THAT(error_of([&] { add(std::string(file.size, 'x')); }, Fault::kMachine), HasSubstr("is corrupt"));
    EXPECT_EQ(cache_.bytes_held(file), 0);
    EXPECT_FALSE(cache_.has(commit_, file));
    add(right);
    EXPECT_EQ(read_file(cache_.snapshot(commit_) / file.name, kKiB), right);
  }
  EXPECT_EQ(list_folder(cache_.folder() / "blobs").size(), 2);
}

TEST_F(HubTest, APartialFileThatIsRemovedMeanwhileCostsNothing) {
  const auto complete = [](const File& partial) {
    EXPECT_THAT(partial.path().filename().string(), testing::MatchesRegex(R"([0-9a-f]{40}\.[0-9a-f]{8}\.incomplete)"));
    partial.write(0, "{}");
    remove_path(partial.path());
  };
  cache_.add(commit_, config_, complete, [] {});
  EXPECT_TRUE(cache_.has(commit_, config_));
}

TEST_F(HubTest, ALockCanBeTakenByTheGroupWhateverTheUmask) {
  const mode_t before = ::umask(077);
  add_config();
  ::umask(before);
  const Path lock = scratch_ / ".locks/models--a--b" / (config_.hash + ".lock");
  EXPECT_EQ(static_cast<int>(std::filesystem::status(lock).permissions()), 0664);
}

TEST_F(HubTest, ARevisionIsNoPath) {
  for (const char* revision : {"../../x", "/x", "a\nb"}) {
    EXPECT_THAT(refusal_of("a/b", revision), HasSubstr("is not a revision"));
  }
}

TEST_F(HubTest, ASnapshotWithoutAListingNeedsItsConfigAndWeights) {
  const Path snapshot = cache_.snapshot(commit_);
  add_config();
  scratch_.write("models--a--b/refs/main", commit_ + "\n");
  scratch_.write("models--a--b/trees/" + commit_ + ".json", "{ damaged");
  EXPECT_THAT(refusal_of("a/b"), HasSubstr("lacks model.safetensors"));
  scratch_.write(snapshot / "model.safetensors.index.json", "{ damaged");
  EXPECT_THAT(refusal_of("a/b"), HasSubstr("is damaged"));
  scratch_.write(snapshot / "model.safetensors.index.json", R"({"weight_map": {"w": "1.safetensors"}})");
  EXPECT_THAT(refusal_of("a/b"), HasSubstr("lacks 1.safetensors"));
  scratch_.write(snapshot / "1.safetensors", "");
  EXPECT_EQ(locate_model({.name = "a/b"}), snapshot);
  scratch_.write("models--a--b/refs/main", "../..");
  EXPECT_THAT(refusal_of("a/b"), HasSubstr("not in the cache"));
  EXPECT_EQ(locate_model({.name = "a/b", .revision = commit_}), snapshot);
}

TEST_F(HubTest, AFullDiskLeavesNoFileInTheSnapshot) {
  for (const std::string failing : {"write", "sync", "rename"}) {
    inject_file_fault(
        [&](std::string_view operation, const Path& /*path*/) { return operation == failing ? ENOSPC : 0; });
    EXPECT_THAT(error_of([&] { add_config(); }, Fault::kMachine), HasSubstr("the disk is full"));
    EXPECT_FALSE(cache_.has(commit_, config_));
  }
  inject_file_fault({});
  add_config();
  EXPECT_TRUE(cache_.has(commit_, config_));
}

TEST_F(HubTest, WhereLinksFailTheSnapshotHoldsTheFileItself) {
  inject_file_fault([](std::string_view /*operation*/, const Path& path) { return is_symlink(path) ? EPERM : 0; });
  add_config();
  const Path file = cache_.snapshot(commit_) / "config.json";
  EXPECT_FALSE(is_symlink(file));
  EXPECT_EQ(read_file(file, kKiB), "{}");
}

TEST_F(HubTest, BadSettingsAreNamed) {
  const Variable online("HF_HUB_OFFLINE", "0");
  for (const auto& [name, value] :
       {std::pair{"HF_ENDPOINT", "hub.example"}, {"HF_HUB_ETAG_TIMEOUT", "-1"}, {"HF_HUB_DOWNLOAD_TIMEOUT", "10 s"}}) {
    const Variable bad(name, value);
    EXPECT_THAT(error_of(HubSettings::from_environment), testing::StartsWith(name));
  }
  const Variable endpoint("HF_ENDPOINT", "https://hub.example/mirror//");
  EXPECT_EQ(HubSettings::from_environment().endpoint, "https://hub.example/mirror");
}

}  // namespace
}  // namespace tare
