// The calls to the hub's API, and the errors that its refusals become.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "hub/cache.h"
#include "hub/http.h"
#include "hub/settings.h"

namespace tare {

// A client for one repository. A refusal is the input's fault, and a malformed response is the machine's.
class HubClient {
 public:
  HubClient(HubSettings settings, std::string repository);

  std::string commit_of(const std::string& revision);
  // This makes one brief attempt, for a caller that can do without the answer.
  std::string commit_of_at_once(const std::string& revision);
  HubListing list(const std::string& commit);
  // See HttpClient::download.
  void download(const std::string& commit, const HubFile& file, const File& partial,
                const std::function<void(int64_t)>& on_growth);
  // Returns `count` bytes of the file, from offset `first`.
  std::string read(const std::string& commit, const HubFile& file, int64_t first, int64_t count);

 private:
  std::string url_of(const std::string& commit, const HubFile& file) const;
  std::string ask_commit(const std::string& revision, const RetryPolicy& policy);
  HttpReply query(const std::string& url, const std::string& revision, const RetryPolicy& policy);
  RetryPolicy query_policy() const;
  RetryPolicy download_policy() const;
  [[noreturn]] void refuse(const HttpReply& reply, const std::string& revision, const std::string& file_name) const;

  HubSettings settings_;
  std::string repository_;
  HttpClient http_;
};

}  // namespace tare
