#include "hub/client.h"

#include <fmt/format.h>

#include <set>
#include <utility>

#include "base/error.h"
#include "base/sizes.h"
#include "io/field.h"
#include "io/model_files.h"

namespace tare {
namespace {

constexpr Seconds kBriefTimeout{3};
constexpr int64_t kMaxAnswerBytes = 32 * kMiB;
constexpr size_t kMaxPages = 1000;

[[noreturn]] void fail_answer(const std::string& repository, const std::string& cause) {
  throw Error({.fault = Fault::kMachine,
               .file = repository,
               .cause = fmt::format("the hub's answer makes no sense: {}", cause),
               .remedy = "check HF_ENDPOINT, and that no proxy or sign-in page answers in the hub's place"});
}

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

HubClient::HubClient(HubSettings settings, std::string repository)
    : settings_(std::move(settings)), repository_(std::move(repository)), http_(settings_.http) {}

std::string HubClient::commit_of(const std::string& revision, bool at_once) {
  if (is_hash(revision)) return revision;
  const std::string url =
      fmt::format("{}/api/{}/revision/{}", settings_.endpoint, with_repository_kind(repository_), url_escape(revision));
  const RetryPolicy brief{.silence = settings_.query_timeout, .whole = kBriefTimeout};
  return read_commit(repository_, query(url, revision, at_once ? brief : query_policy_).body);
}

HubListing HubClient::list(const std::string& commit) {
  HubListing listing;
  std::set<std::string> pages;
  std::string url =
      fmt::format("{}/api/{}/tree/{}?recursive=true", settings_.endpoint, with_repository_kind(repository_), commit);
  while (!url.empty()) {
    if (!pages.insert(url).second || pages.size() > kMaxPages) {
      fail_answer(repository_, fmt::format("its list of files runs in a circle, or past {} pages", kMaxPages));
    }
    const HttpReply reply = query(url, commit, query_policy_);
    add_listed_files(repository_, reply.body, listing);
    url = next_page(url, reply.header("link"));
  }
  return listing;
}

void HubClient::download(const std::string& commit, const HubFile& file, const File& partial,
                         const std::function<void(int64_t)>& on_growth) {
  if (const auto refusal = http_.download(url_of(commit, file), download_policy_, partial, file.size, on_growth)) {
    refuse(*refusal, commit, file.name);
  }
}

std::string HubClient::read(const std::string& commit, const HubFile& file, int64_t first, int64_t count) {
  HttpReply reply = http_.get_range(url_of(commit, file), download_policy_, first, count, file.size);
  if (reply.status != 206) refuse(reply, commit, file.name);
  return std::move(reply.body);
}

std::string HubClient::url_of(const std::string& commit, const HubFile& file) const {
  return fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, repository_, commit, url_escape_path(file.name));
}

HttpReply HubClient::query(const std::string& url, const std::string& revision, const RetryPolicy& policy) {
  HttpReply reply = http_.get(url, policy, kMaxAnswerBytes);
  if (reply.status != 200) refuse(reply, revision, "");
  return reply;
}

void HubClient::refuse(const HttpReply& reply, const std::string& revision, const std::string& file_name) const {
  const std::string code = reply.header("x-error-code");
  const std::string message = printable(reply.header("x-error-message"));
  const std::string answer = fmt::format("the hub answers {}{}{}", reply.status, message.empty() ? "" : ": ", message);
  const std::string access = settings_.http.token.empty()
                                 ? "accept its terms on its page and set HF_TOKEN to a token that may read it"
                                 : "accept its terms on its page, and check that the token (HF_TOKEN or the saved one) "
                                   "is valid and may read it";
  Problem problem{.file = repository_, .place = file_name};
  if (code == "RevisionNotFound") {
    problem.cause = fmt::format("it has no revision \"{}\"", revision);
    problem.remedy = "give one of its branches, tags or commits";
  } else if (code == "GatedRepo") {
    problem.cause = fmt::format("it is gated, and so neither a folder nor a repository that can be read ({})", answer);
    problem.remedy = access;
  } else if (reply.status == 401 || reply.status == 403 || (reply.status == 404 && file_name.empty())) {
    problem.cause = fmt::format("it is neither a folder nor a repository that can be read{} ({})",
                                revision == "main" ? "" : " at revision " + revision, answer);
    problem.remedy = "check the spelling; if it is gated or private, " + access;
  } else {
    problem.fault = Fault::kMachine;
    problem.cause = answer;
    problem.remedy = "check HF_ENDPOINT and any proxy, then try again";
  }
  throw Error(problem);
}

}  // namespace tare
