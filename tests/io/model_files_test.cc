#include "io/model_files.h"

#include "io/side_files.h"
#include "support/scratch.h"

namespace tare {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(ModelFiles, TheListIsRelativeAndSorted) {
  const Scratch scratch;
  for (const char* name : {"vocab.json", "config.json", "model.safetensors", "onnx/config.json", ".cache/a",
                           "additional_chat_templates/tools.jinja"}) {
    scratch.write(name, "");
  }
  for (const Path& folder : {scratch.folder(), scratch / "", scratch / "onnx/..", scratch / "."}) {
    EXPECT_THAT(list_side_files(folder),
                ElementsAre("additional_chat_templates/tools.jinja", "config.json", "vocab.json"));
  }
  make_link("none", scratch / "tokenizer.json");
  EXPECT_THAT(error_of([&] { list_side_files(scratch.folder()); }),
              HasSubstr("tokenizer.json: it is a link to a file"));
}

TEST(ModelFiles, NamesStayInside) {
  const Scratch scratch;
  EXPECT_EQ(file_in_model(scratch.folder(), "./parts/a..b"), scratch / "parts/a..b");
  for (const std::string& name : std::vector<std::string>{"", ".", "../a", "a/../../b", scratch / "a", {"a\0b", 3}}) {
    EXPECT_THAT(error_of([&] { file_in_model(scratch.folder(), name); }), HasSubstr("is not the name of a file"));
  }
}

TEST(ModelFiles, LinksStayInside) {
  const Scratch scratch;
  scratch.write("model/vocab.json", "");
  scratch.write("private/notes", "");
  make_link("model", scratch / "alias");
  make_link("vocab.json", scratch / "model/config.json");
  make_link("../private", scratch / "model/parts");
  EXPECT_THAT(list_side_files(scratch / "alias"), ElementsAre("config.json", "vocab.json"));
  EXPECT_THAT(error_of([&] { file_in_model(scratch / "model", "parts/notes"); }), HasSubstr("outside"));
  make_link("../private/notes", scratch / "model/README.md");
  EXPECT_THAT(error_of([&] { list_side_files(scratch / "model"); }), HasSubstr("outside"));
}

TEST(ModelFiles, ASnapshotMayLinkToItsBlobsAndToSharedOnes) {
  const Scratch scratch;
  const std::string hash(64, 'a');
  const Path snapshot = scratch / "hub/models--a--b/snapshots/commit";
  make_folders(snapshot / "part");
  scratch.write("hub/models--a--b/blobs/own", "");
  make_link(scratch.write("hub/blobs/aa/" + hash, ""), scratch / "hub/models--a--b/blobs/shared");
  make_link("../../blobs/own", snapshot / "config.json");
  make_link("../../blobs/shared", snapshot / "tokenizer.json");
  make_link("../../../blobs/own", snapshot / "part/config.json");
  EXPECT_THAT(list_side_files(snapshot), ElementsAre("config.json", "tokenizer.json"));
  EXPECT_THAT(list_side_files(snapshot / "part"), ElementsAre("config.json"));
  for (const std::string& target : {std::string("token"), "hub/models--c--d/blobs/" + hash}) {
    make_link(scratch.write(target, ""), snapshot / "README.md");
    EXPECT_THAT(error_of([&] { list_side_files(snapshot); }), HasSubstr("outside"));
  }
}

TEST(ModelFiles, ALinkedBlobsFolderGivesOnlyBlobs) {
  const Scratch scratch;
  const std::string hash(40, 'a');
  const Path snapshot = scratch / "model/snapshots/commit";
  make_folders(snapshot);
  scratch.write("disk/" + hash, "");
  scratch.write("disk/notes", "");
  make_link("../disk", scratch / "model/blobs");
  make_link("../../blobs/" + hash, snapshot / "config.json");
  make_link("../../blobs/notes", snapshot / "README.md");
  EXPECT_EQ(file_in_model(snapshot, "config.json"), snapshot / "config.json");
  EXPECT_THAT(error_of([&] { file_in_model(snapshot, "README.md"); }), HasSubstr("outside"));
}

}  // namespace
}  // namespace tare
