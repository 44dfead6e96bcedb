#include "hub/api_responses.h"

#include <fmt/format.h>

#include "base/error.h"
#include "io/field.h"
#include "io/model_files.h"

namespace tare {
namespace {

template <class Read>
auto read_answer(const std::string& repository, const std::string& answer, const Read& read) {
  try {
    return read(Field(parse_json(answer, JsonSyntax::kStrict, ""), ""));
  } catch (const Error& error) {
    const Problem& problem = error.problem();
    fail_answer(repository, problem.place + (problem.place.empty() ? "" : ": ") + problem.cause);
  }
}

}  // namespace

[[noreturn]] void fail_answer(const std::string& repository, const std::string& cause) {
  throw Error({.fault = Fault::kMachine,
               .file = repository,
               .cause = fmt::format("the hub's answer makes no sense: {}", cause),
               .remedy = "check HF_ENDPOINT, and that no proxy or sign-in page answers in the hub's place"});
}

std::string read_commit(const std::string& repository, const std::string& answer) {
  return read_answer(repository, answer, [](const Field& model) {
    if (!is_hash(model["sha"].string())) model["sha"].fail_type("a commit's hash");
    return model["sha"].string();
  });
}

void add_listed_files(const std::string& repository, const std::string& answer, HubListing& listing) {
  read_answer(repository, answer, [&](const Field& page) {
    for (const Field& entry : page.items()) {
      if (entry["type"].string() != "file") continue;
      const Field contents = entry["lfs"].or_else(entry);
      const HubFile file{
          .name = entry["path"].string(), .hash = contents["oid"].string(), .size = contents["size"].integer()};
      if (file.size < 0) contents["size"].fail_type("a number of bytes");
      listing[file.name] = file;
    }
  });
}

}  // namespace tare
