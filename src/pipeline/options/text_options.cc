#include "pipeline/options/text_options.h"

#include <fmt/format.h>
#include <malloc.h>

#include <algorithm>

#include "base/error.h"
#include "base/option_errors.h"
#include "base/strings.h"

namespace tare {
namespace {

constexpr int64_t kDefaultLength = 512;
constexpr int64_t kMaxLength = 1 << 20;
constexpr int64_t kMaxSamples = 1 << 24;

std::string beyond_context(int64_t length, const Model& model) {
  return fmt::format("{} tokens are more than the model's context of {}", length, model.context);
}

void require_context(const TextOptions& options, int64_t length, const Model& model) {
  if (length <= model.context || model.position_embedding.empty()) return;
  refuse_option(options.length_option, beyond_context(length, model), fmt::format("give at most {}", model.context));
}

}  // namespace

void return_freed_pages() { ::malloc_trim(0); }

void TextOptions::check() const {
  require_within(samples_option, samples, 1, kMaxSamples);
  require_within(length_option, length, 2, kMaxLength);
  if (file.empty() || path_exists(file)) return;
  throw Error({.file = file, .cause = "there is no such file", .remedy = "give a file of text or JSON lines"});
}

int64_t TextOptions::window_length(const Model& model) const {
  return length > 0 ? length : std::clamp<int64_t>(model.context, 2, kDefaultLength);
}

void TextOptions::require_positions(const Model& model) const { require_context(*this, length, model); }

KeptTokenizer::KeptTokenizer(TextOptions options) : text(std::move(options)) {
  text.tokenizer = std::make_shared<std::optional<Tokenizer>>();
}

KeptTokenizer::~KeptTokenizer() {
  text.tokenizer->reset();
  return_freed_pages();
}

Windows read_windows(const TextOptions& options, const Model& model, const Path& folder,
                     std::vector<std::string>& warnings) {
  WindowRequest request{.builtin = options.builtin,
                        .samples = options.window_count(),
                        .length = options.window_length(model),
                        .vocabulary = model.vocabulary,
                        .tokenizer = options.tokenizer.get()};
  if (!options.file.empty()) request.file = options.file;
  require_context(options, request.length, model);
  if (request.length > model.context) warnings.push_back("windows of " + beyond_context(request.length, model));
  if (!options.windows->has_value()) {
    *options.windows = load_windows(request, folder);
    return_freed_pages();
  }
  const Windows& windows = **options.windows;
  if (std::ssize(windows.windows) < request.samples) warnings.push_back(shortage_warning(windows, request.samples));
  return windows;
}

std::string shortage_warning(const Windows& windows, int64_t samples) {
  return fmt::format("{} has only {} of the {} windows asked for", windows.source, windows.windows.size(), samples);
}

int64_t longest_window(const Windows& windows) {
  int64_t longest = 0;
  for (const auto& window : windows.windows) longest = std::max(longest, std::ssize(window));
  return longest;
}

std::string describe(const Windows& windows) {
  const int64_t count = std::ssize(windows.windows);
  const int64_t longest = longest_window(windows);
  return fmt::format("{} of {}{} tokens{} from {} ({} tokens)", counted(count, "window"),
                     windows.tokens() < count * longest ? "up to " : "", longest,
                     windows.starts_with_bos ? ", each starting with BOS," : "", printable(windows.source),
                     windows.tokens());
}

}  // namespace tare
