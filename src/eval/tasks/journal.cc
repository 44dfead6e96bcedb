#include "eval/tasks/journal.h"

#include <fmt/format.h>

#include "base/environment.h"
#include "io/checksum.h"
#include "io/field.h"

namespace tare {
namespace {

constexpr std::string_view kFirstLine = "{\"journal_version\": 1}\n";

// The checksum covers all of a line but its crc32 key.
uint32_t line_checksum(Json line) {
  line.erase("crc32");
  const std::string text = dump_json(line);
  return checksum_share(std::as_bytes(std::span(text)), 0);
}

}  // namespace

Path unfinished_evaluations() { return cache_folder() / "evaluations"; }

std::string unresumable_warning(const Error& error) {
  return fmt::format("this evaluation could not have been resumed: {}: {}", error.problem().file,
                     error.problem().cause);
}

Journal::Journal(const std::string& fingerprint, size_t prompts, std::vector<std::string>& warnings)
    : warnings_(warnings) {
  try {
    const Path folder = unfinished_evaluations();
    make_folders(folder);
    File file = File::open_or_create(folder / (fingerprint + ".jsonl"));
    if (!file.try_lock()) return;  // Another process is running the same evaluation, and owns the file.
    read(file, prompts);
    file.resize(size_);
    file_ = std::move(file);
    if (size_ == 0) append(std::string(kFirstLine));
  } catch (const Error& error) {
    give_up(error);
  }
}

// Reading stops at the first line that is cut off or damaged. The lines of release 0.1 have no checksum.
void Journal::read(const File& file, size_t prompts) {
  const std::string text = read_file(file.path(), kGiB);
  if (!text.starts_with(kFirstLine)) return;
  size_ = kFirstLine.size();
  for (size_t end = 0; (end = text.find('\n', size_)) != std::string::npos; size_ = static_cast<int64_t>(end) + 1) {
    try {
      const Field line(parse_json(text.substr(size_, end - size_), JsonSyntax::kStrict, ""), "");
      if (line["crc32"].exists() && line["crc32"].integer() != line_checksum(line.json())) return;
      Completion completion{.drafted = line["drafted"].integer(), .accepted = line["accepted"].integer()};
      for (const Field& token : line["tokens"].items())
        completion.tokens.push_back(static_cast<int32_t>(token.integer()));
      const auto prompt = static_cast<size_t>(line["prompt"].integer());
      if (prompt >= prompts || completion.tokens.empty()) return;
      earlier_[prompt] = std::move(completion);
    } catch (const Error&) {
      return;
    }
  }
}

void Journal::append(const std::string& line) {
  if (!file_) return;
  try {
    file_->write(size_, line);
    size_ += std::ssize(line);
  } catch (const Error& error) {
    give_up(error);
  }
}

void Journal::add(size_t prompt, const Completion& completion) {
  Json line = JsonObject{{"prompt", prompt},
                         {"tokens", completion.tokens},
                         {"drafted", completion.drafted},
                         {"accepted", completion.accepted}};
  line["crc32"] = line_checksum(line);
  append(dump_json(line) + "\n");
}

void Journal::remove() {
  try {
    if (file_) remove_path(file_->path());
  } catch (const Error& error) {
    warnings_.push_back(fmt::format("{}: {}", error.problem().file, error.problem().cause));
  }
}

void Journal::give_up(const Error& error) {
  warnings_.push_back(unresumable_warning(error));
  file_.reset();
}

}  // namespace tare
