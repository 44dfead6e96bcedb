#include "pipeline/texts/stored_text.h"

#include <algorithm>
#include <numeric>
#include <string>

#include "base/error.h"
#include "base/lists.h"
#include "io/checksum.h"

namespace tare {
namespace {

int32_t seal_of(std::string_view key, std::span<const int32_t> ids) {
  return static_cast<int32_t>(checksum_share(std::as_bytes(std::span(key)), std::ssize(std::as_bytes(ids))) ^
                              checksum_share(std::as_bytes(ids), 0));
}

}  // namespace

void store_text(const Path& file, std::string_view key, const TokenWindows& windows) {
  std::vector<int32_t> words;
  for (const std::vector<int32_t>& window : windows) append(words, window);
  words.push_back(seal_of(key, words));
  // A reader that comes too early finds the wrong size or checksum.
  const File out = File::create_private(file);
  out.write(0, std::as_bytes(std::span(words)));
  out.sync();
}

std::optional<TokenWindows> load_text(const Path& file, std::string_view key, std::span<const int64_t> lengths,
                                      int64_t vocabulary) try {
  std::vector<int32_t> words(std::reduce(lengths.begin(), lengths.end()) + 1);
  const File in = File::open(file);
  if (in.size() != std::ssize(std::as_bytes(std::span(words)))) return std::nullopt;
  in.read(0, std::as_writable_bytes(std::span(words)));
  std::span<const int32_t> ids = std::span(words).first(words.size() - 1);
  const auto is_known = [&](int32_t id) { return id >= 0 && id < vocabulary; };
  if (words.back() != seal_of(key, ids) || !std::ranges::all_of(ids, is_known)) return std::nullopt;
  TokenWindows windows;
  for (const int64_t length : lengths) {
    windows.emplace_back(ids.begin(), ids.begin() + length);
    ids = ids.subspan(length);
  }
  return windows;
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace tare
