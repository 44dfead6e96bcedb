#include "hub/settings.h"

#include <fmt/format.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <initializer_list>

#include "base/environment.h"
#include "base/error.h"
#include "base/sizes.h"
#include "base/strings.h"
#include "io/text_file.h"

namespace tare {
namespace {

bool is_on(std::initializer_list<const char*> names) {
  const std::string value = lower_case(environment_variable(names));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

std::string home_folder() {
  if (std::string home = environment_variable({"HOME"}); !home.empty()) return home;
  const passwd* user = ::getpwuid(::getuid());
  return user != nullptr ? user->pw_dir : "~";
}

// Expands ~, $NAME and ${NAME}, as Python's expanduser and expandvars do. An unset name stays as it is.
std::string expand(std::string_view text) {
  constexpr std::string_view kNameCharacters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
  std::string expanded;
  if (text == "~" || text.starts_with("~/")) {
    expanded = home_folder();
    text.remove_prefix(1);
  }
  while (!text.empty()) {
    const size_t start = text.starts_with("${") ? 2 : 1;
    const size_t end = std::min(text.find_first_not_of(kNameCharacters, start), text.size());
    const bool is_reference = text[0] == '$' && (start == 1 || text.substr(end).starts_with('}'));
    const char* value = is_reference ? std::getenv(std::string(text.substr(start, end - start)).c_str()) : nullptr;
    expanded += value != nullptr ? value : text.substr(0, 1);
    text.remove_prefix(value != nullptr ? end + start - 1 : 1);
  }
  return expanded;
}

Path path_or(std::initializer_list<const char*> names, const Path& fallback) {
  const std::string value = environment_variable(names);
  return value.empty() ? fallback : Path(expand(value));
}

Seconds timeout_or(const char* name, Seconds fallback) {
  const std::string text(trim(environment_variable({name})));
  if (text.empty()) return fallback;
  double seconds = -1;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), seconds);
  if (*parsed.ptr == 0 && seconds >= 0) return seconds > 0 ? Seconds(seconds) : fallback;
  throw Error({.place = name,
               .cause = fmt::format("\"{}\" is not a number of seconds", text),
               .remedy = "set it to a positive number, or unset it"});
}

std::string find_token(const Path& home) {
  if (is_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return "";
  std::string token(trim(environment_variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})));
  const Path file = path_or({"HF_TOKEN_PATH"}, home / "token");
  if (token.empty() && is_file(file)) token = trim(read_text(file, 64 * kKiB));
  std::erase_if(token, [](char c) { return c == '\r' || c == '\n'; });
  return token;
}

std::string endpoint_or(const std::string& fallback) {
  std::string endpoint(trim(environment_variable({"HF_ENDPOINT"})));
  if (endpoint.empty()) return fallback;
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  if (!url_origin(endpoint).empty()) return endpoint;
  throw Error({.place = "HF_ENDPOINT",
               .cause = "it is not an HTTP or HTTPS address",
               .remedy = fmt::format("write it like {}, or unset it", fallback)});
}

}  // namespace

HubSettings HubSettings::from_environment() {
  const Path home = path_or({"HF_HOME"}, path_or({"XDG_CACHE_HOME"}, expand("~/.cache")) / "huggingface");
  HubSettings settings;
  settings.cache = path_or({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub");
  settings.offline = is_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});
  if (settings.offline) return settings;
  settings.endpoint = endpoint_or(settings.endpoint);
  settings.query_timeout = timeout_or("HF_HUB_ETAG_TIMEOUT", settings.query_timeout);
  settings.download_timeout = timeout_or("HF_HUB_DOWNLOAD_TIMEOUT", settings.download_timeout);
  settings.http = {.token = find_token(home),
                   .token_url = settings.endpoint,
                   .certificate_file = environment_variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}),
                   .certificate_folder = environment_variable({"SSL_CERT_DIR"})};
  return settings;
}

}  // namespace tare
