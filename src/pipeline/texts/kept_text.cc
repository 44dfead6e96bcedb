#include "pipeline/texts/kept_text.h"

#include <fmt/format.h>

#include <utility>

#include "base/environment.h"
#include "base/message.h"
#include "base/ranks.h"
#include "io/fingerprint.h"
#include "pipeline/resume/run_identity.h"
#include "pipeline/texts/calibration.h"
#include "tare/version.h"

namespace tare {

KeptText::KeptText(const Checkpoint& source, std::vector<int64_t> lengths, uint64_t seed, const Resources& resources)
    : source_(source), resources_(resources), lengths_(std::move(lengths)), text_(source, lengths_, seed) {}

// Making it reads the tokenizer and a part of every weight file, so that is done once, and only where it is needed.
const std::string& KeptText::key() const {
  if (key_.empty()) key_ = text_.fingerprint();
  return key_;
}

// The name has all that changes a drawn token, so that a job gives the same bytes with the cache as without it.
Path KeptText::cache_file() const {
  Fingerprint name;
  name.add_model(source_.folder);
  name.add(fmt::format("{} {} {}", key(), machine_name(resources_.compute), version()));
  return cache_folder() / "texts" / name.hex();
}

std::optional<TokenWindows> KeptText::load_on_all_ranks(const std::function<Path()>& file) const {
  Message sent;
  try {
    if (world().leads()) {
      for (const auto& window : load_text(file(), key(), lengths_, source_.model.vocabulary).value_or(TokenWindows()))
        sent.put(window);
    }
  } catch (const Error&) {
    sent = {};  // There may be no cache, and a dry run may have no weights to name the text by.
  }
  TokenWindows windows;
  for (Message received(world().gather(sent.bytes())[0]); !received.is_empty();) received.take(windows.emplace_back());
  return windows.empty() ? std::nullopt : std::optional(std::move(windows));
}

std::optional<TokenWindows> KeptText::load_cached() const {
  return load_on_all_ranks([&] { return cache_file(); });
}

TokenWindows KeptText::load_or_write(const ProgressSink& progress, const std::string& task,
                                     std::vector<std::string>& warnings) const {
  if (std::optional<TokenWindows> cached = load_cached()) return *std::move(cached);
  resources_.announce(warnings);
  TokenWindows windows = text_.write(resources_, progress, task);
  return_freed_pages();
  if (!world().leads()) return windows;
  try {
    const Path file = cache_file();
    make_folders(file.parent_path());
    store_text(file, key(), windows);
  } catch (const Error& error) {
    warnings.push_back(
        fmt::format("{} could not be cached: {}: {}", kOwnText, error.problem().file, error.problem().cause));
  }
  return windows;
}

std::optional<TokenWindows> KeptText::load_copy(const Path& copy) const {
  return load_on_all_ranks([&] { return Path(copy); });
}

// A copy that is there is left alone, since a crash while it was written again would cost the run its text.
void KeptText::store_copy(const Path& copy, const TokenWindows& windows) const {
  if (world().leads() && load_text(copy, key(), lengths_, source_.model.vocabulary) != windows)
    store_text(copy, key(), windows);
}

}  // namespace tare
