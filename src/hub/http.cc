#include "hub/http.h"

#include <cpr/session.h>
#include <cpr/util.h>
#include <curl/curl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <exception>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/sizes.h"
#include "base/strings.h"

namespace tare {
namespace {

using Clock = std::chrono::steady_clock;

constexpr Seconds kLongestWait{330};  // The hub counts requests in windows of five minutes.
constexpr Seconds kTick{0.25};
constexpr long kMaxRedirects = 10;
constexpr std::string_view kNetworkRemedy =
    "check the network, any proxy and HF_ENDPOINT, then try again; what has been downloaded is kept";

// The retry loop catches this, for failures that another attempt may cure.
struct RetryableError : std::runtime_error {
  explicit RetryableError(const std::string& cause, Seconds wait = {}) : std::runtime_error(cause), asked_wait(wait) {}
  Seconds asked_wait;
};

// cpr has no URL parser, so this wraps libcurl's.
class Url {
 public:
  // The text is resolved against the URL that was set before, if any.
  bool set(const std::string& text) { return curl_url_set(handle_.get(), CURLUPART_URL, text.c_str(), 0) == CURLUE_OK; }
  void clear(CURLUPart part) { curl_url_set(handle_.get(), part, nullptr, 0); }

  std::string get(CURLUPart part, unsigned flags = 0) const {
    char* text = nullptr;
    curl_url_get(handle_.get(), part, &text, flags);
    const std::unique_ptr<char, decltype(&curl_free)> owner(text, curl_free);
    return text != nullptr ? text : "";
  }

 private:
  std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> handle_{curl_url(), curl_url_cleanup};
};

[[noreturn]] void fail(const std::string& url, const std::string& cause, std::string_view remedy = kNetworkRemedy) {
  Url shown;
  shown.set(url);
  for (const CURLUPart secret : {CURLUPART_USER, CURLUPART_PASSWORD, CURLUPART_QUERY}) shown.clear(secret);
  throw Error(
      {.fault = Fault::kMachine, .file = shown.get(CURLUPART_URL), .cause = cause, .remedy = std::string(remedy)});
}

[[noreturn]] void fail_transfer(const std::string& url, const cpr::Error& error) {
  using enum cpr::ErrorCode;
  const std::string cause = error.message.empty() ? "the transfer failed" : error.message;
  if (error.code == PEER_FAILED_VERIFICATION || error.code == SSL_CACERT_BADFILE) {
    fail(url, cause, "set SSL_CERT_FILE to a bundle of certificates that vouches for the server or your proxy");
  }
  if (error.code == TOO_MANY_REDIRECTS || error.code == UNSUPPORTED_PROTOCOL || error.code == URL_MALFORMAT) {
    fail(url, cause);
  }
  throw RetryableError(cause);
}

// Returns the number that follows the first `marker`, or -1.
int64_t number_after(std::string_view text, std::string_view marker) {
  const size_t at = text.find(marker);
  int64_t number = -1;
  if (at != std::string_view::npos) {
    std::from_chars(text.data() + at + marker.size(), text.data() + text.size(), number);
  }
  return number;
}

bool is_success(int status) { return status == 200 || status == 206; }
bool is_transient(int status) { return status == 408 || status == 429 || status >= 500; }

// A request's callbacks. The first two see only successful responses, and each may throw.
struct Receiver {
  std::function<void(const HttpReply&)> on_start = [](const HttpReply&) {};
  std::function<void(std::string_view)> on_data;
  std::function<void()> on_tick = [] {};
};

// No exception may pass through libcurl, so a callback that throws leaves its exception in `failure`, and ends the
// transfer by returning false.
auto guarded(std::exception_ptr& failure, auto callback) {
  return [&failure, callback](auto... arguments) {
    try {
      if (!failure) callback(arguments...);
    } catch (...) {
      failure = std::current_exception();
    }
    return !failure;
  };
}

// A status line starts the reply afresh, since each redirect has headers of its own.
void add_header_line(std::string_view line, HttpReply& reply) {
  if (line.starts_with("HTTP/")) {
    reply = {.status = static_cast<int>(number_after(line, " "))};
  } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    std::string& value = reply.headers[lower_case(line.substr(0, colon))];
    value.append(value.empty() ? "" : ", ").append(trim(line.substr(colon + 1)));
  }
}

[[noreturn]] void fail_size(const std::string& url, const std::string& sent, int64_t size) {
  fail(url, fmt::format("the server has {} bytes where {} were expected", sent, size),
       "try again; if it persists, a proxy or a mirror is serving another file");
}

[[noreturn]] void fail_size(const std::string& url, const File& file, const std::string& sent, int64_t size) {
  file.resize(0);  // What came before may be from the same wrong file.
  fail_size(url, sent, size);
}

// Returns the size of the whole file as a successful response states it, or -1.
int64_t stated_size(const HttpReply& reply) {
  return reply.status == 206 ? number_after(reply.header("content-range"), "/")
                             : number_after(reply.header("content-length"), "");
}

// Returns the offset at which a successful response starts. That is 0 if the server ignores Range.
int64_t start_of_answer(const HttpReply& reply, const std::string& url, int64_t asked) {
  const std::string range = reply.header("content-range");
  const int64_t start = reply.status == 206 ? number_after(range, "bytes ") : 0;
  if (start < 0 || start > asked) {
    fail(url, fmt::format("the server sent the range \"{}\" when asked for byte {} on", range, asked));
  }
  return start;
}

// libcurl's own bundle lies where libcurl was installed, so the wheel's copy has to take the system's. Returns null if
// there is none.
const char* default_certificates(CURL* curl) {
  const char* own = nullptr;
  curl_easy_getinfo(curl, CURLINFO_CAINFO, &own);
  for (const char* file : {own, "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (file != nullptr && is_file(file)) return file;
  }
  return nullptr;
}

}  // namespace

class HttpClient::Connection {
 public:
  explicit Connection(HttpOptions options) : options_(std::move(options)) {
    session_.SetUserAgent("tare");
    session_.SetRedirect(cpr::Redirect(kMaxRedirects));
    session_.SetAcceptEncoding({cpr::AcceptEncodingMethods::disabled});  // Ranges and sizes count the stored bytes.
    // cpr has no setters for the rest, or none that can clear the option.
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_QUICK_EXIT, 1L);  // Otherwise giving up waits for a name lookup that hangs.
    set(CURLOPT_COOKIEFILE, nullptr);
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_BUFFERSIZE, static_cast<long>(512 * kKiB));
    set(CURLOPT_CAINFO,
        options_.certificate_file.empty() ? default_certificates(curl_) : options_.certificate_file.c_str());
    if (!options_.certificate_folder.empty()) set(CURLOPT_CAPATH, options_.certificate_folder.c_str());
  }

  // Calls `attempt` until it ends without a RetryableError, with exponential backoff.
  template <class Attempt>
  auto retry(const std::string& url, const RetryPolicy& policy, const Receiver& receiver, const Attempt& attempt) {
    for (failures_ = 0;;) {
      try {
        return attempt();
      } catch (const RetryableError& error) {
        if (error.asked_wait > kLongestWait) {
          fail(url, fmt::format("{}, and asks for a wait of {:g} s", error.what(), error.asked_wait.count()),
               "try again after that time");
        }
        if (failures_ == policy.retries) {
          fail(url, failures_ == 0 ? error.what() : fmt::format("{} (tried {} times)", error.what(), failures_ + 1));
        }
        const auto end = Clock::now() + std::max(error.asked_wait, options_.first_wait * std::exp2(failures_++));
        while (Clock::now() < end) {
          receiver.on_tick();
          std::this_thread::sleep_for(std::min<Seconds>(kTick, end - Clock::now()));
        }
      }
    }
  }

  // Sends one request. `range` is "FIRST-", "FIRST-LAST" or empty.
  HttpReply send(const std::string& url, const std::string& range, const RetryPolicy& policy,
                 const Receiver& receiver) {
    prepare(url, range);
    HttpReply reply;
    bool started = false;
    std::exception_ptr failure;
    const Clock::time_point began = Clock::now();
    Clock::time_point last_heard = began;
    const auto start = [&] {
      if (is_success(reply.status) && !std::exchange(started, true)) receiver.on_start(reply);
    };
    session_.SetHeaderCallback({guarded(failure, [&](std::string_view line, intptr_t /*unused*/) {
      add_header_line(line, reply);
      last_heard = Clock::now();
    })});
    // The body of a refusal is dropped and is no sign of life, so an endless one ends as a stall.
    session_.SetWriteCallback({guarded(failure, [&](std::string_view data, intptr_t /*unused*/) {
      if (!is_success(reply.status)) return;
      start();
      receiver.on_data(data);
      last_heard = Clock::now();
    })});
    session_.SetProgressCallback({guarded(failure, [&](auto... /*counts*/) {
      if (Clock::now() - last_heard > policy.silence || Clock::now() - began > policy.whole) {
        throw RetryableError(fmt::format("no answer for {:g} s", std::min(policy.silence, policy.whole).count()));
      }
      receiver.on_tick();
    })});
    const cpr::Error error = session_.Get().error;
    set(CURLOPT_NOPROGRESS, 1L);  // The callback's captures end with this call.
    if (failure) std::rethrow_exception(failure);
    if (error) fail_transfer(url, error);
    start();
    if (!is_transient(reply.status)) return reply;
    throw RetryableError(fmt::format("the server answers {}", reply.status), asked_wait(reply));
  }

  void reset_backoff() { failures_ = 0; }

 private:
  void set(CURLoption option, auto value) { curl_easy_setopt(curl_, option, value); }

  void prepare(const std::string& url, const std::string& range) {
    const std::string origin = url_origin(url);
    cpr::Header headers;
    if (!range.empty()) headers["Range"] = "bytes=" + range;
    // On a redirect libcurl itself withholds this header from another scheme, host or port.
    if (!options_.token.empty() && origin == url_origin(options_.token_url)) {
      headers["Authorization"] = "Bearer " + options_.token;
    }
    session_.SetUrl(url);
    session_.SetHeader(headers);
    set(CURLOPT_REDIR_PROTOCOLS_STR, origin.starts_with("https:") ? "https" : "http,https");
  }

  // The wait comes from Retry-After, or from the hub's `RateLimit: "api";r=0;t=55`.
  Seconds asked_wait(const HttpReply& reply) const {
    curl_off_t seconds = 0;
    curl_easy_getinfo(curl_, CURLINFO_RETRY_AFTER, &seconds);
    if (seconds == 0 && reply.status == 429) seconds = number_after(reply.header("ratelimit"), ";t=");
    return Seconds(static_cast<double>(seconds));
  }

  HttpOptions options_;
  int failures_ = 0;
  cpr::Session session_;
  CURL* curl_ = session_.GetCurlHolder()->handle;
};

std::string HttpReply::header(const std::string& lower_case_name) const {
  const auto found = headers.find(lower_case_name);
  return found != headers.end() ? found->second : "";
}

HttpClient::HttpClient(HttpOptions options) : connection_(std::make_unique<Connection>(std::move(options))) {}

HttpClient::~HttpClient() = default;

HttpReply HttpClient::get(const std::string& url, const RetryPolicy& policy, int64_t max_bytes) {
  std::string body;
  const Receiver receiver{.on_data = [&](std::string_view data) {
    body += data;
    if (std::ssize(body) > max_bytes) fail(url, fmt::format("the answer exceeds {}", format_size(max_bytes)));
  }};
  return connection_->retry(url, policy, receiver, [&] {
    body.clear();
    HttpReply reply = connection_->send(url, "", policy, receiver);
    reply.body = std::move(body);
    return reply;
  });
}

HttpReply HttpClient::get_range(const std::string& url, const RetryPolicy& policy, int64_t first, int64_t count,
                                int64_t size) {
  struct Surplus : std::exception {};
  std::string body;
  int64_t unwanted = 0;  // The response has this many more bytes before the range.
  const auto start = [&](const HttpReply& reply) {
    const int64_t total = stated_size(reply);
    if (total >= 0 && total != size) fail_size(url, std::to_string(total), size);
    unwanted = first - start_of_answer(reply, url, first);
  };
  const auto store = [&](std::string_view data) {
    const int64_t skipped = std::min(unwanted, std::ssize(data));
    unwanted -= skipped;
    body += data.substr(skipped);
    if (std::ssize(body) > count) throw Surplus();
  };
  const Receiver receiver{.on_start = start, .on_data = store};
  return connection_->retry(url, policy, receiver, [&]() -> HttpReply {
    body.clear();
    try {
      HttpReply reply = connection_->send(url, fmt::format("{}-{}", first, first + count - 1), policy, receiver);
      if (!is_success(reply.status)) return reply;
    } catch (const Surplus&) {
      body.resize(count);
    } catch (const RetryableError&) {
      if (std::ssize(body) < count) throw;
    }
    if (std::ssize(body) == count) return {.status = 206, .body = std::move(body)};
    throw RetryableError(fmt::format("the answer has {} of {} bytes", body.size(), count));
  });
}

std::optional<HttpReply> HttpClient::download(const std::string& url, const RetryPolicy& policy, const File& file,
                                              int64_t size, const std::function<void(int64_t)>& on_growth) {
  if (file.size() > size) file.resize(0);
  int64_t held = file.size();
  int64_t position = 0;
  const auto start = [&](const HttpReply& reply) {
    const int64_t total = stated_size(reply);
    if (total >= 0 && total != size) fail_size(url, file, std::to_string(total), size);
    position = start_of_answer(reply, url, file.size());
  };
  const auto store = [&](std::string_view data) {
    if (std::ssize(data) > size - position) fail_size(url, file, fmt::format("more than {}", size), size);
    file.write(position, data);
    position += std::ssize(data);
    if (position <= held) return;
    connection_->reset_backoff();
    on_growth(position - std::exchange(held, position));
  };
  const Receiver receiver{.on_start = start, .on_data = store, .on_tick = [&] { on_growth(0); }};
  return connection_->retry(url, policy, receiver, [&]() -> std::optional<HttpReply> {
    if (held == size) return std::nullopt;
    HttpReply reply = connection_->send(url, held > 0 ? fmt::format("{}-", held) : "", policy, receiver);
    if (reply.status == 416) fail_size(url, file, fmt::format("at most {}", held), size);
    if (!is_success(reply.status)) return reply;
    if (held < size) throw RetryableError(fmt::format("the answer ends at byte {} of {}", position, size));
    return std::nullopt;
  });
}

std::string url_origin(const std::string& url) {
  Url parsed;
  if (!parsed.set(url)) return "";
  const std::string scheme = parsed.get(CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return "";
  return fmt::format("{}://{}:{}", scheme, lower_case(parsed.get(CURLUPART_HOST)),
                     parsed.get(CURLUPART_PORT, CURLU_DEFAULT_PORT));
}

std::string url_escape(std::string_view text) { return std::string(cpr::util::urlEncode(text)); }

std::string url_escape_path(std::string_view path) {
  return fmt::format("{}", fmt::join(mapped(split(path, '/'), url_escape), "/"));
}

std::string next_page(const std::string& url, std::string_view link_header) {
  for (const std::string_view link : split(link_header, '<')) {
    const size_t end = link.find('>');
    if (end == std::string_view::npos) continue;
    std::string parameters = lower_case(link.substr(end));
    std::erase_if(parameters, [](char c) { return c == '"' || c == ' '; });
    if (parameters.find(";rel=next") == std::string::npos) continue;
    Url next;
    if (!next.set(url) || !next.set(std::string(link.substr(0, end)))) fail(url, "its link to the next page is no URL");
    return next.get(CURLUPART_URL);
  }
  return "";
}

}  // namespace tare
