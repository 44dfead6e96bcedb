// An HTTP client for the hub, on cpr. It adds what a large download over a poor network needs: retries, resuming and
// stall detection. A failure that outlasts the retries is an Error of Fault::kMachine.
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
  std::string token;  // The bearer token is sent only to the scheme, host and port of token_url.
  std::string token_url;
  Path certificate_file;  // If this is empty, libcurl's or the system's bundle is used.
  Path certificate_folder;
  Seconds first_wait{0.25};  // The wait before the first retry. Each later wait is twice as long.
};

struct RetryPolicy {
  Seconds silence;                 // An attempt is abandoned once nothing has arrived for this long.
  Seconds whole = Seconds::max();  // An attempt is also abandoned once it has taken this long.
  int retries = 0;                 // Drops, stalls, 408, 429 and 5xx are retried this many times.
};

// The final response, after redirects.
struct HttpReply {
  int status = 0;
  std::map<std::string, std::string> headers;  // The keys are in lower case.
  std::string body;

  std::string header(const std::string& lower_case_name) const;  // A missing header gives "".
};

// A client keeps its connections open between requests. Only one thread may use it at a time.
class HttpClient {
 public:
  explicit HttpClient(HttpOptions options);
  HttpClient(const HttpClient&) = delete;
  HttpClient& operator=(const HttpClient&) = delete;
  ~HttpClient();

  // Returns the response, also if it is a refusal that no retry would change, such as a 404.
  HttpReply get(const std::string& url, const RetryPolicy& policy, int64_t max_bytes);

  // Returns `count` bytes from offset `first` of the `size` bytes at `url`, with the status 206, or else the refusal. A
  // server that ignores Range is cut off once it has sent those bytes.
  HttpReply get_range(const std::string& url, const RetryPolicy& policy, int64_t first, int64_t count, int64_t size);

  // Completes `file`, which holds the start of the `size` bytes at `url`. Returns the refusal, if there is one.
  // `on_growth` gets the number of bytes gained, and 0 now and then while waiting, so that it can throw to cancel. An
  // attempt that gains bytes resets the count of retries.
  std::optional<HttpReply> download(const std::string& url, const RetryPolicy& policy, const File& file, int64_t size,
                                    const std::function<void(int64_t)>& on_growth);

 private:
  class Connection;
  std::unique_ptr<Connection> connection_;
};

// Returns "scheme://host:port" in lower case, or "" unless the URL is an HTTP or HTTPS one.
std::string url_origin(const std::string& url);

// Percent-encodes all but letters, digits and "-._~". The second function also keeps slashes.
std::string url_escape(std::string_view text);
std::string url_escape_path(std::string_view path);

// Returns the URL that a Link header gives as rel="next", resolved against `url`, or "" on the last page.
std::string next_page(const std::string& url, std::string_view link_header);

}  // namespace tare
