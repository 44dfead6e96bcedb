// The calls to the hub's API, and the errors that its refusals become.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/progress.h"
#include "hub/cache.h"
#include "hub/http.h"
#include "hub/settings.h"
#include "io/tensor_set.h"

namespace tare {

// A client for one repository. A refusal is the input's fault, and a malformed response is the machine's.
class HubClient {
 public:
  HubClient(HubSettings settings, std::string repository);

  // With `at_once` this makes one brief attempt, for a caller that can do without the answer.
  std::string commit_of(const std::string& revision, bool at_once = false);
  HubListing list(const std::string& commit);
  // See HttpClient::download.
  void download(const std::string& commit, const HubFile& file, const File& partial,
                const std::function<void(int64_t)>& on_growth);
  // Returns `count` bytes of the file, from offset `first`.
  std::string read(const std::string& commit, const HubFile& file, int64_t first, int64_t count);

 private:
  std::string url_of(const std::string& commit, const HubFile& file) const;
  HttpReply query(const std::string& url, const std::string& revision, const RetryPolicy& policy);
  [[noreturn]] void refuse(const HttpReply& reply, const std::string& revision, const std::string& file_name) const;

  HubSettings settings_;
  std::string repository_;
  HttpClient http_;
  RetryPolicy query_policy_{.silence = settings_.query_timeout, .retries = 4};
  RetryPolicy download_policy_{.silence = settings_.download_timeout, .retries = 6};
};

// These parse the API's answers. The second adds one page of a commit's file tree to the listing.
std::string read_commit(const std::string& repository, const std::string& answer);
void add_listed_files(const std::string& repository, const std::string& answer, HubListing& listing);

// Adds the tensors of a commit's safetensors files, in order and without readers. Only the headers are fetched, several
// at once. A tensor's file is REPOSITORY/NAME.
void add_hub_headers(const HubSettings& settings, const std::string& repository, const std::string& commit,
                     const std::vector<HubFile>& files, const ProgressSink& sink, TensorSet& tensors);

}  // namespace tare
