#include "text/windows.h"

#include <fmt/format.h>

#include <algorithm>
#include <random>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "text/data/data_set.h"
#include "text/data/sample_draw.h"
#include "text/window_cutter.h"

namespace tare {
namespace {

// Returns the warnings.
std::vector<std::string> visit(const WindowRequest& request, const DataVisitor& visitor) {
  const DataFiles files = request.downloaded.empty() ? data_files_at(request.file.value_or(""), request.choice)
                                                     : DataFiles{request.downloaded};
  std::vector<std::string> warnings;
  const DataVisit visited =
      visit_data(files.paths, request.choice, request.seed ? request.progress : ProgressSink(), visitor);
  if (const int64_t others = files.others + visited.others; others > 0) {
    warnings.push_back(fmt::format("{}: left out {} with no extension of data, such as .jsonl or .txt",
                                   request.source(), counted(others, "file")));
  }
  if (!visited.has_ended) {
    warnings.push_back(fmt::format(
        "{}: only its start was read, since it may have no end; give the file itself, unpacked", request.source()));
  }
  return warnings;
}

class FirstWindows {
 public:
  FirstWindows(const WindowRequest& request, WindowCutter& cutter) : request_(request), cutter_(cutter) {}

  // These return whether more are needed.
  bool add_text(DataFile& file) {
    append(windows_, cutter_.cut(file.text(), missing()));
    return missing() > 0;
  }
  bool add_records(RecordReader& records) {
    while (missing() > 0 && records.next()) {
      const Sample sample = sample_of(records.take(), request_.choice);
      if (!skipped_.count(sample, request_.choice)) append(windows_, cutter_.cut(sample, missing()));
    }
    return missing() > 0;
  }

  Windows finish() { return cutter_.finish(std::move(windows_), skipped_); }

 private:
  int64_t missing() const { return request_.samples - std::ssize(windows_); }

  const WindowRequest& request_;
  WindowCutter& cutter_;
  std::vector<TokenWindow> windows_;
  SkippedRecords skipped_;
};

DataVisitor drawing_into(SampleDraw& draw) {
  const auto on_text = [&draw](DataFile& file) {
    draw.add_text(file);
    return true;
  };
  const auto on_records = [&draw](RecordReader& records) {
    draw.add_records(records);
    return true;
  };
  return {on_text, on_records};
}

struct CutSample {
  const SampleDraw::Drawn* drawn;
  std::vector<TokenWindow> windows;
};

int64_t windows_in(const std::vector<CutSample>& cuts) {
  int64_t count = 0;
  for (const CutSample& cut : cuts) count += std::ssize(cut.windows);
  return count;
}

// Takes one window of each sample in turn, from a random place in it, since chats often share their start. A sample's
// last window is short, and so comes last.
std::vector<TokenWindow> deal_windows(std::vector<CutSample> cuts, int64_t count, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<TokenWindow> dealt;
  for (size_t round = 0; !cuts.empty(); ++round) {
    for (auto& [drawn, windows] : cuts) {
      if (std::ssize(dealt) == count) return dealt;
      if (round + 1 < windows.size())
        std::swap(windows[round], windows[round + (random() % (windows.size() - round - 1))]);
      dealt.push_back(std::move(windows[round]));
    }
    std::erase_if(cuts, [&](const CutSample& cut) { return cut.windows.size() == round + 1; });
  }
  return dealt;
}

Windows drawn_windows(const WindowRequest& request, SampleDraw& draw, WindowCutter& cutter) {
  bool has_all = draw.has_all();
  const std::vector<SampleDraw::Drawn> samples = draw.take();

  // A record may be far longer than is needed, so only its start is tokenized. The draw has bounded the passages.
  constexpr int64_t kLeastWindows = 16;
  int64_t most = kLeastWindows;
  std::vector<CutSample> cuts;
  for (const SampleDraw::Drawn& drawn : samples) {
    if (std::ssize(cuts) == request.samples) {
      has_all = false;
      break;
    }
    auto windows = cutter.cut(drawn.sample, drawn.sample.kind == Sample::Kind::kPassage ? INT64_MAX : most);
    if (!windows.empty()) cuts.push_back({&drawn, std::move(windows)});
  }
  const auto may_have_more = [&](const CutSample& cut) { return std::ssize(cut.windows) == most; };
  for (; windows_in(cuts) < request.samples && std::ranges::any_of(cuts, may_have_more); most *= 4) {
    for (CutSample& cut : cuts) {
      if (may_have_more(cut)) cut.windows = cutter.cut(cut.drawn->sample, 4 * most, true);
    }
  }

  std::vector<TokenWindow> windows;
  if (has_all && windows_in(cuts) <= request.samples) {
    std::ranges::sort(cuts, {}, [](const CutSample& cut) { return cut.drawn->position; });
    for (CutSample& cut : cuts) append(windows, std::exchange(cut.windows, {}));
  } else {
    windows = deal_windows(std::move(cuts), request.samples, request.seed.value_or(0));
  }
  return cutter.finish(std::move(windows), draw.skipped());
}

// The data may be a pipe, so the order is settled by its first file within the one visit.
Windows read_data(const WindowRequest& request, WindowCutter& cutter) {
  FirstWindows first(request, cutter);
  SampleDraw draw(request.samples, request.length, request.seed.value_or(0), request.choice);
  const DataVisitor drawing = drawing_into(draw);
  bool draws = request.seed.has_value();
  bool has_begun = false;
  const auto on_text = [&](DataFile& file) {
    if (!std::exchange(has_begun, true) && !request.draws_plain_text) draws = false;
    return draws ? drawing.on_text(file) : first.add_text(file);
  };
  const auto on_records = [&](RecordReader& records) {
    has_begun = true;
    return draws ? drawing.on_records(records) : first.add_records(records);
  };
  const std::vector<std::string> warnings = visit(request, {on_text, on_records});
  Windows result = draws ? drawn_windows(request, draw, cutter) : first.finish();
  append(result.warnings, warnings);
  return result;
}

void require_at_least(std::string_view what, int64_t value, int64_t least) {
  if (value >= least) return;
  throw Error({.cause = fmt::format("the {} is {}", what, value), .remedy = fmt::format("give at least {}", least)});
}

}  // namespace

int64_t Windows::tokens() const {
  int64_t total = 0;
  for (const auto& window : windows) total += std::ssize(window);
  return total;
}

Windows load_windows(const WindowRequest& request, const Path& model_folder) {
  require_at_least("number of samples", request.samples, 1);
  require_at_least("length of a sample", request.length, kShortestWindow);
  expect(request.vocabulary > 0 && request.vocabulary <= INT32_MAX);
  WindowCutter cutter(request, model_folder);
  if (!request.file) return cutter.finish(cutter.cut(source_of(builtin_text(request.builtin)), request.samples), {});
  return read_data(request, cutter);
}

void check_records(const WindowRequest& request) {
  if (request.seed) {
    SampleDraw draw(request.samples, request.length, *request.seed, request.choice);
    visit(request, drawing_into(draw));
    return draw.skipped().require_few();
  }
  SkippedRecords skipped;
  int64_t missing = request.samples;
  const auto on_records = [&](RecordReader& records) {
    while (missing > 0 && records.next())
      missing -= skipped.count(sample_of(records.take(), request.choice), request.choice) ? 0 : 1;
    return missing > 0;
  };
  visit(request, {[](DataFile& /*file*/) { return false; }, on_records});
  skipped.require_few();
}

std::optional<Windows> try_windows(const WindowRequest& request, const Path& model_folder) try {
  return load_windows(request, model_folder);
} catch (const Error& error) {
  if (error.problem().fault != Fault::kInput) throw;
  return std::nullopt;
}

Windows random_windows(const WindowRequest& request, uint64_t seed) {
  std::mt19937_64 random(seed);
  Windows drawn{.source = std::string(kRandomTopUp)};
  drawn.windows.assign(request.samples, std::vector<int32_t>(request.length));
  for (std::vector<int32_t>& window : drawn.windows) {
    for (int32_t& token : window) token = static_cast<int32_t>(random() % request.vocabulary);
  }
  return drawn;
}

}  // namespace tare
