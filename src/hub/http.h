// HTTP GET that survives a poor network. A failure that outlasts the retries is an Error of Fault::kMachine.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"

namespace tare {

using Seconds = std::chrono::duration<double>;

struct HttpOptions {
  std::string token;  // Sent as a bearer token, to the scheme, host and port of token_url only.
  std::string token_url;
  Path certificate_file;  // Empty for libcurl's own.
  Path certificate_folder;
  Seconds first_wait{0.25};  // Before the first retry; each further one waits twice as long.
};

struct RetryPolicy {
  Seconds silence;                 // An attempt is given up once nothing has arrived for this long,
  Seconds whole = Seconds::max();  // or once it has taken this long.
  int retries = 0;                 // After drops, stalls, 408, 429 and 5xx.
};

// The last answer, after redirects.
struct HttpReply {
  int status = 0;
  std::map<std::string, std::string> headers;  // By lower-case name.
  std::string body;

  std::string header(const std::string& lower_case_name) const;  // Empty if it is missing.
};

// Keeps its connections open between requests. For one thread at a time.
class HttpClient {
 public:
  explicit HttpClient(HttpOptions options);
  HttpClient(const HttpClient&) = delete;
  HttpClient& operator=(const HttpClient&) = delete;
  ~HttpClient();

  // A refusal that no retry would change, such as a 404, is returned.
  HttpReply get(const std::string& url, const RetryPolicy& patience, int64_t max_bytes);

  // The `count` bytes from `first` on, of the `size` bytes at `url`; or a refusal. A server that ignores Range is cut
  // off once it has sent them. A success has the status 206.
  HttpReply get_range(const std::string& url, const RetryPolicy& patience, int64_t first, int64_t count, int64_t size);

  // Completes `file`, which holds the start of the `size` bytes at `url`, and returns nothing; or returns a refusal.
  // `on_growth` gets the number of bytes gained, and 0 now and then while waiting, so that it can throw to cancel.
  // An attempt that gains bytes starts the count of retries again.
  std::optional<HttpReply> download(const std::string& url, const RetryPolicy& patience, const File& file, int64_t size,
                                    const std::function<void(int64_t)>& on_growth);

 private:
  class Connection;
  std::unique_ptr<Connection> connection_;
};

// "scheme://host:port" in lower case, or empty for what is no HTTP or HTTPS URL.
std::string url_origin(const std::string& url);

// Percent-encodes all but letters, digits, "-._~" and the characters in `kept`.
std::string url_escape(std::string_view text, std::string_view kept = "");

// The URL that a Link header gives as rel="next", resolved against `url`. Empty on the last page.
std::string next_page(const std::string& url, std::string_view link_header);

}  // namespace tare
