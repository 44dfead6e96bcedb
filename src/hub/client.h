#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "hub/cache.h"
#include "hub/http.h"
#include "hub/settings.h"

namespace tare {

// One repository on the hub. A refusal is the input's fault; an answer that makes no sense is the machine's.
class HubClient {
 public:
  HubClient(HubSettings settings, std::string repository);

  std::string commit_of(const std::string& revision);
  // One brief attempt, for a caller that can do without the answer.
  std::string commit_of_at_once(const std::string& revision);
  HubListing list(const std::string& commit);
  // See HttpClient::download.
  void download(const std::string& commit, const HubFile& file, const File& partial,
                const std::function<void(int64_t)>& on_growth);
  // `count` bytes of the file, from `first` on.
  std::string read(const std::string& commit, const HubFile& file, int64_t first, int64_t count);

 private:
  std::string url_of(const std::string& commit, const HubFile& file) const;
  std::string ask_commit(const std::string& revision, const RetryPolicy& patience);
  HttpReply query(const std::string& url, const std::string& revision, const RetryPolicy& patience);
  RetryPolicy query_patience() const;
  RetryPolicy download_patience() const;
  [[noreturn]] void refuse(const HttpReply& reply, const std::string& revision, const std::string& file_name) const;

  HubSettings settings_;
  std::string repository_;
  HttpClient http_;
};

}  // namespace tare
