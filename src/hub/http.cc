#include "hub/http.h"

#include <curl/curl.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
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

// Thrown through the retry loop by whatever another attempt may mend.
struct RetryableError : std::runtime_error {
  explicit RetryableError(const std::string& cause, Seconds wait = {}) : std::runtime_error(cause), asked_wait(wait) {}
  Seconds asked_wait;
};

class Url {
 public:
  // Relative to what was set before, if anything.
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

[[noreturn]] void fail_transfer(const std::string& url, CURLcode code, const std::string& cause) {
  switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      fail(url, cause, "set SSL_CERT_FILE to a bundle of certificates that vouches for the server or your proxy");
    case CURLE_TOO_MANY_REDIRECTS:
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_URL_MALFORMAT:
      fail(url, cause);
    default:
      throw RetryableError(cause);
  }
}

// The number that follows the first `marker`, or -1.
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

// What a request does with a successful answer. Each may throw.
struct Receiver {
  std::function<void(const HttpReply&)> on_start = [](const HttpReply&) {};
  std::function<void(std::string_view)> on_data;
  std::function<void()> on_tick = [] {};
};

// One attempt's state, behind libcurl's callbacks, through which no exception may pass.
class Transfer {
 public:
  Transfer(const RetryPolicy& patience, const Receiver& receiver) : patience_(patience), receiver_(receiver) {}

  static size_t header_callback(char* data, size_t /*one*/, size_t size, void* self) {
    return guard(self, [&](Transfer& transfer) { transfer.take_header({data, size}); }) ? size : 0;
  }
  static size_t data_callback(char* data, size_t /*one*/, size_t size, void* self) {
    return guard(self, [&](Transfer& transfer) { transfer.take_data({data, size}); }) ? size : 0;
  }
  static int tick_callback(void* self, curl_off_t /*unused*/, curl_off_t /*unused*/, curl_off_t /*unused*/,
                           curl_off_t /*unused*/) {
    return guard(self, [](Transfer& transfer) { transfer.tick(); }) ? 0 : 1;
  }

  void rethrow() const {
    if (failure_) std::rethrow_exception(failure_);
  }

  HttpReply finish() {
    start();
    return std::move(reply_);
  }

 private:
  template <class Step>
  static bool guard(void* self, const Step& step) {
    auto& transfer = *static_cast<Transfer*>(self);
    try {
      if (!transfer.failure_) step(transfer);
    } catch (...) {
      transfer.failure_ = std::current_exception();
    }
    return !transfer.failure_;
  }

  void take_header(std::string_view line) {
    if (line.starts_with("HTTP/")) {
      reply_ = {.status = static_cast<int>(number_after(line, " "))};
    } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
      std::string& value = reply_.headers[lower_case(line.substr(0, colon))];
      value.append(value.empty() ? "" : ", ").append(trim(line.substr(colon + 1)));
    }
    last_heard_ = Clock::now();
  }

  void start() {
    if (is_success(reply_.status) && !std::exchange(started_, true)) receiver_.on_start(reply_);
  }

  // The body of a refusal is dropped, and does not count as a sign of life, so an endless one ends as a stall.
  void take_data(std::string_view data) {
    if (!is_success(reply_.status)) return;
    start();
    receiver_.on_data(data);
    last_heard_ = Clock::now();
  }

  void tick() const {
    const Clock::time_point now = Clock::now();
    if (now - last_heard_ > patience_.silence || now - began_ > patience_.whole) {
      throw RetryableError(fmt::format("no answer for {:g} s", std::min(patience_.silence, patience_.whole).count()));
    }
    receiver_.on_tick();
  }

  const RetryPolicy& patience_;
  const Receiver& receiver_;
  HttpReply reply_;
  bool started_ = false;
  std::exception_ptr failure_;
  Clock::time_point began_ = Clock::now();
  Clock::time_point last_heard_ = began_;
};

// Spaces one request's attempts, and ends them.
class Retries {
 public:
  Retries(std::string url, int limit, Seconds first_wait)
      : url_(std::move(url)), limit_(limit), first_wait_(first_wait) {}

  void reset() { used_ = 0; }

  void wait_after(const RetryableError& setback, const std::function<void()>& on_tick) {
    if (setback.asked_wait > kLongestWait) {
      fail(url_, fmt::format("{}, and asks for a wait of {:g} s", setback.what(), setback.asked_wait.count()),
           "try again after that time");
    }
    if (used_ == limit_) {
      fail(url_, limit_ == 0 ? setback.what() : fmt::format("{} (tried {} times)", setback.what(), limit_ + 1));
    }
    const auto end = Clock::now() + std::max(setback.asked_wait, first_wait_ * std::exp2(used_++));
    while (Clock::now() < end) {
      on_tick();
      std::this_thread::sleep_for(std::min<Seconds>(kTick, end - Clock::now()));
    }
  }

 private:
  std::string url_;
  int limit_;
  Seconds first_wait_;
  int used_ = 0;
};

[[noreturn]] void fail_size(const std::string& url, const std::string& sent, int64_t size) {
  fail(url, fmt::format("the server has {} bytes where {} were expected", sent, size),
       "try again; if it persists, a proxy or a mirror is serving another file");
}

[[noreturn]] void fail_size(const std::string& url, const File& file, const std::string& sent, int64_t size) {
  file.resize(0);  // What came before may be from the same wrong file.
  fail_size(url, sent, size);
}

// The size of the whole file by a successful answer, or -1.
int64_t stated_size(const HttpReply& reply) {
  return reply.status == 206 ? number_after(reply.header("content-range"), "/")
                             : number_after(reply.header("content-length"), "");
}

// Where in the file a successful answer starts: at 0 from a server that ignores Range.
int64_t start_of_answer(const HttpReply& reply, const std::string& url, int64_t asked) {
  const std::string range = reply.header("content-range");
  const int64_t start = reply.status == 206 ? number_after(range, "bytes ") : 0;
  if (start < 0 || start > asked) {
    fail(url, fmt::format("the server sent the range \"{}\" when asked for byte {} on", range, asked));
  }
  return start;
}

// libcurl's own bundle lies where it was installed, so the wheel's copy has to take the system's. Null if there is
// none.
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
    expect(curl_ != nullptr);
    set(CURLOPT_USERAGENT, "tare");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_QUICK_EXIT, 1L);  // Otherwise giving up waits for a name lookup that hangs.
    set(CURLOPT_FOLLOWLOCATION, 1L);
    set(CURLOPT_MAXREDIRS, kMaxRedirects);
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_BUFFERSIZE, static_cast<long>(512 * kKiB));
    set(CURLOPT_ERRORBUFFER, message_.data());
    set(CURLOPT_HEADERFUNCTION, &Transfer::header_callback);
    set(CURLOPT_WRITEFUNCTION, &Transfer::data_callback);
    set(CURLOPT_XFERINFOFUNCTION, &Transfer::tick_callback);
    set(CURLOPT_CAINFO,
        options_.certificate_file.empty() ? default_certificates(curl_.get()) : options_.certificate_file.c_str());
    if (!options_.certificate_folder.empty()) set(CURLOPT_CAPATH, options_.certificate_folder.c_str());
    if (!options_.token.empty()) {
      authorization_.reset(curl_slist_append(nullptr, ("Authorization: Bearer " + options_.token).c_str()));
    }
  }

  Retries retries(const std::string& url, const RetryPolicy& patience) const {
    return {url, patience.retries, options_.first_wait};
  }

  // `range` is "FIRST-", "FIRST-LAST" or empty.
  HttpReply attempt(const std::string& url, const std::string& range, const RetryPolicy& patience,
                    const Receiver& receiver) {
    const std::string origin = url_origin(url);
    set(CURLOPT_URL, url.c_str());
    set(CURLOPT_RANGE, range.empty() ? nullptr : range.c_str());
    set(CURLOPT_REDIR_PROTOCOLS_STR, origin.starts_with("https:") ? "https" : "http,https");
    // On a redirect libcurl itself withholds this header from another scheme, host or port.
    set(CURLOPT_HTTPHEADER, origin == url_origin(options_.token_url) ? authorization_.get() : nullptr);
    Transfer transfer(patience, receiver);
    attach(&transfer);
    const CURLcode code = curl_easy_perform(curl_.get());
    attach(nullptr);
    transfer.rethrow();
    if (code != CURLE_OK) fail_transfer(url, code, message_[0] != 0 ? message_.data() : curl_easy_strerror(code));
    HttpReply reply = transfer.finish();
    if (is_transient(reply.status)) {
      throw RetryableError(fmt::format("the server answers {}", reply.status), asked_wait(reply));
    }
    return reply;
  }

 private:
  template <class Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(curl_.get(), option, value);
  }

  void attach(Transfer* transfer) {
    for (const CURLoption option : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_XFERINFODATA}) set(option, transfer);
    set(CURLOPT_NOPROGRESS, transfer != nullptr ? 0L : 1L);
  }

  // From Retry-After, or from the hub's `RateLimit: "api";r=0;t=55`.
  Seconds asked_wait(const HttpReply& reply) const {
    curl_off_t seconds = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RETRY_AFTER, &seconds);
    if (seconds == 0 && reply.status == 429) seconds = number_after(reply.header("ratelimit"), ";t=");
    return Seconds(static_cast<double>(seconds));
  }

  HttpOptions options_;
  std::array<char, CURL_ERROR_SIZE> message_{};
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> authorization_{nullptr, curl_slist_free_all};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl_{curl_easy_init(), curl_easy_cleanup};
};

std::string HttpReply::header(const std::string& lower_case_name) const {
  const auto found = headers.find(lower_case_name);
  return found != headers.end() ? found->second : "";
}

HttpClient::HttpClient(HttpOptions options) : connection_(std::make_unique<Connection>(std::move(options))) {}

HttpClient::~HttpClient() = default;

HttpReply HttpClient::get(const std::string& url, const RetryPolicy& patience, int64_t max_bytes) {
  Retries retries = connection_->retries(url, patience);
  while (true) {
    std::string body;
    const Receiver receiver{.on_data = [&](std::string_view data) {
      body += data;
      if (std::ssize(body) > max_bytes) fail(url, fmt::format("the answer exceeds {}", format_size(max_bytes)));
    }};
    try {
      HttpReply reply = connection_->attempt(url, "", patience, receiver);
      reply.body = std::move(body);
      return reply;
    } catch (const RetryableError& setback) {
      retries.wait_after(setback, receiver.on_tick);
    }
  }
}

HttpReply HttpClient::get_range(const std::string& url, const RetryPolicy& patience, int64_t first, int64_t count,
                                int64_t size) {
  struct Surplus : std::exception {};
  Retries retries = connection_->retries(url, patience);
  std::string body;
  int64_t unwanted = 0;  // Bytes that the answer has before the range.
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
  while (std::ssize(body) < count) {
    body.clear();
    try {
      HttpReply reply = connection_->attempt(url, fmt::format("{}-{}", first, first + count - 1), patience, receiver);
      if (!is_success(reply.status)) return reply;
      if (std::ssize(body) < count)
        throw RetryableError(fmt::format("the answer has {} of {} bytes", body.size(), count));
    } catch (const Surplus&) {
      body.resize(count);
    } catch (const RetryableError& setback) {
      retries.wait_after(setback, receiver.on_tick);
    }
  }
  return {.status = 206, .body = std::move(body)};
}

std::optional<HttpReply> HttpClient::download(const std::string& url, const RetryPolicy& patience, const File& file,
                                              int64_t size, const std::function<void(int64_t)>& on_growth) {
  if (file.size() > size) file.resize(0);
  Retries retries = connection_->retries(url, patience);
  int64_t held = file.size();
  int64_t position = 0;
  const auto store = [&](std::string_view data) {
    if (std::ssize(data) > size - position) fail_size(url, file, fmt::format("more than {}", size), size);
    file.write(position, data);
    position += std::ssize(data);
    if (position <= held) return;
    retries.reset();
    on_growth(position - std::exchange(held, position));
  };
  const auto start = [&](const HttpReply& reply) {
    const int64_t total = stated_size(reply);
    if (total >= 0 && total != size) fail_size(url, file, std::to_string(total), size);
    position = start_of_answer(reply, url, file.size());
  };
  const Receiver receiver{.on_start = start, .on_data = store, .on_tick = [&] { on_growth(0); }};
  while (held < size) {
    try {
      HttpReply reply = connection_->attempt(url, held > 0 ? fmt::format("{}-", held) : "", patience, receiver);
      if (reply.status == 416) fail_size(url, file, fmt::format("at most {}", held), size);
      if (!is_success(reply.status)) return reply;
      if (held < size) throw RetryableError(fmt::format("the answer ends at byte {} of {}", position, size));
    } catch (const RetryableError& setback) {
      if (held < size) retries.wait_after(setback, receiver.on_tick);
    }
  }
  return std::nullopt;
}

std::string url_origin(const std::string& url) {
  Url parsed;
  if (!parsed.set(url)) return "";
  const std::string scheme = parsed.get(CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return "";
  return fmt::format("{}://{}:{}", scheme, lower_case(parsed.get(CURLUPART_HOST)),
                     parsed.get(CURLUPART_PORT, CURLU_DEFAULT_PORT));
}

std::string url_escape(std::string_view text, std::string_view kept) {
  constexpr std::string_view kUnreserved = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._~";
  std::string escaped;
  for (const char c : text) {
    if (kUnreserved.find(c) != std::string_view::npos || kept.find(c) != std::string_view::npos) {
      escaped += c;
    } else {
      escaped += fmt::format("%{:02X}", static_cast<unsigned char>(c));
    }
  }
  return escaped;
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
