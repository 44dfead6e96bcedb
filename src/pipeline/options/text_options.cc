#include "pipeline/options/text_options.h"

#include <fmt/format.h>
#include <malloc.h>

#include <algorithm>
#include <map>
#include <random>

#include "base/error.h"
#include "base/option_errors.h"
#include "base/strings.h"
#include "text/data/splits.h"

namespace tare {
namespace {

constexpr int64_t kDefaultLength = 512;
constexpr int64_t kDefaultChatLength = 4096;
constexpr int64_t kMaxLength = 1 << 20;
constexpr int64_t kMaxSamples = 1 << 24;

std::string beyond_context(int64_t length, const Model& model) {
  return fmt::format("{} tokens are more than the model's context of {}", length, model.context);
}

void require_context(const TextOptions& options, int64_t length, const Model& model) {
  if (length <= model.context || model.position_embedding.empty()) return;
  refuse_option(options.length_option, beyond_context(length, model), fmt::format("give at most {}", model.context));
}

// One file of a large data set has far more records than a job takes, so only a few are downloaded.
std::vector<HubFile> draw_files(const HubListing& listing, const WindowRequest& request) {
  const int64_t enough = std::max(64 * kMiB, 16 * request.samples * request.length);
  const auto names = mapped(listing, [](const auto& entry) { return entry.first; });
  std::mt19937_64 random(request.seed.value_or(0));
  std::multimap<uint64_t, HubFile> shuffled;
  for (const std::string& name : choose_files(request.source(), names, request.choice, true))
    shuffled.emplace(request.seed ? random() : 0, listing.at(name));
  constexpr size_t kMostFiles = 256;
  std::vector<HubFile> files;
  int64_t size = 0;
  for (const auto& [key, file] : shuffled) {
    if (size >= enough || files.size() == kMostFiles) break;
    size += std::min(file.size, enough);
    files.push_back(file);
  }
  std::ranges::sort(files, {}, &HubFile::name);
  return files;
}

}  // namespace

void return_freed_pages() { ::malloc_trim(0); }

void TextOptions::check() const {
  require_within(samples_option, samples, 1, kMaxSamples);
  require_within(length_option, length, 2, kMaxLength);
  const std::string order = lower_case(reading.order);
  if (!order.empty() && order != "random" && order != "first")
    refuse_choice(choice().option("order"), reading.order, "random, first");
  if (file.empty()) {
    for (const auto& [name, value] : {std::pair("split", reading.split), {"column", reading.column}}) {
      if (!value.empty()) refuse_option(choice().option(name), "it applies only to data of yours", "name the data too");
    }
    if (order == "random") refuse_option(choice().option("order"), "only data of yours is drawn", "leave it out");
  } else if (!path_exists(file) && !may_name_data_set(file)) {
    throw Error({.file = file,
                 .cause = "there is no such file",
                 .remedy = "give a file or a folder of text or chats, or a data set on the hub as OWNER/NAME"});
  }
}

WindowRequest TextOptions::request_for(const Model& model, std::vector<std::string>& warnings) const {
  WindowRequest request{.builtin = builtin,
                        .samples = window_count(),
                        .length = window_length(model),
                        .vocabulary = model.vocabulary,
                        .tokenizer = tokenizer.get(),
                        .choice = choice(),
                        .progress = progress};
  if (file.empty()) return request;
  request.file = file;
  if (lower_case(reading.order) != "first") request.seed = seed;
  // Perplexities are compared with other tools', which take a text from its start.
  request.draws_plain_text = !request.choice.is_for_evaluation || !reading.order.empty();
  request.embedded = {model.embedding_width, model.deep_layers()};
  request.embedded_length = length > 0 ? length : std::clamp<int64_t>(model.context, 2, kDefaultChatLength);
  if (request.choice.is_for_evaluation) request.scored_chat_length = request.embedded_length;
  if (!path_exists(file) && may_name_data_set(file)) {
    const auto choose = [&](const HubListing& listing) { return draw_files(listing, request); };
    request.downloaded = fetch_data_set(file, choose, progress, warnings);
  }
  return request;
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
  const int64_t length = options.window_length(model);
  require_context(options, length, model);
  if (length > model.context) warnings.push_back("windows of " + beyond_context(length, model));
  if (!options.windows->has_value()) {
    *options.windows = load_windows(options.request_for(model, warnings), folder);
    return_freed_pages();
  }
  const Windows& windows = **options.windows;
  append(warnings, windows.warnings);
  if (std::ssize(windows.windows) < options.window_count())
    warnings.push_back(shortage_warning(windows, options.window_count()));
  return windows;
}

void preview_windows(const TextOptions& options, const Model& model, const ModelRequest& source,
                     std::vector<std::string>& warnings) {
  const Path& file = options.file;
  if (file.empty() || is_stream(file)) return;
  // A folder may hold no more than a config, for a model that is yet to be downloaded.
  const Path folder = is_file(source.name) ? Path() : locate_side_files(source);
  if (!folder.empty() && Tokenizer::exists_in(folder)) {
    read_windows(options, model, folder, warnings);
  } else {
    check_records(options.request_for(model, warnings));
  }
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
