#include "graph/inputs/samples.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "base/strings.h"
#include "base/threads.h"
#include "graph/inputs/npy.h"
#include "graph/inputs/sample_files.h"
#include "io/archive.h"
#include "io/local_paths.h"

namespace tare {

// One entry of input_configs, and the inputs that it feeds.
class Samples::Source {
 public:
  Source(const Field& entry, const BuildConfig& config)
      : entry_(entry),
        path_(config.locate(entry["calibration_dataset"])),
        format_(entry["calibration_format"].string_or("Image")) {}

  const Field& entry() const { return entry_; }
  const std::set<std::string>& names() const { return names_; }
  void feed(const Port& port, const Field& processor) { inputs_.push_back({port, processor}); }

  int64_t most() const {
    constexpr int64_t kUsualCount = 32;
    const int64_t size = entry_["calibration_size"].integer_or(kUsualCount);
    if (size < -1) entry_["calibration_size"].fail_type("a count, or -1 for all");
    return size == -1 ? INT64_MAX : (size == 0 ? kUsualCount : size);
  }

  // Finds all the names, and keeps the members that are chosen.
  void read(const std::function<bool(const std::string&)>& chosen, TensorStore& store) {
    names_.clear();
    others_.clear();
    const auto wanted = [&](std::string_view file) {
      if (!is_sample(file)) {
        others_.emplace_back(file);
        return false;
      }
      const std::string name = Path(file).stem();
      if (names_.insert(name).second) return chosen(name);
      throw Error({.file = path_,
                   .place = std::string(file),
                   .cause = "another member has the same base name, and samples are paired by that",
                   .remedy = "give each sample a name of its own"});
    };
    for_each_member(path_, wanted, kMaxSampleBytes, [&](Member member) { keep(member, store); }, kMaxArchiveBytes);
    if (!names_.empty()) return;
    throw Error(
        {.file = path_,
         .cause = fmt::format("it holds no sample of the format {}{}", format_,
                              others_.empty() ? "" : ", only " + some_of(others_)),
         .remedy = "set calibration_format: Image for .jpg and .png, Numpy or NumpyObject for .npy, Binary for .bin"});
  }

  void require_all_of(const Source& other) const {
    const auto missing =
        std::ranges::find_if(other.names_, [&](const std::string& name) { return !names_.contains(name); });
    if (missing == other.names_.end()) return;
    throw Error({.file = path_,
                 .cause = fmt::format("it has no member named \"{}\", which {} has ({} samples against {})", *missing,
                                      other.path_.string(), names_.size(), other.names_.size()),
                 .remedy = "give every input the same samples, under the same base names"});
  }

  void hand_over(Samples& samples, std::vector<std::string>& warnings) const {
    for (const Input& input : inputs_) {
      for (const std::string& name : samples.names_)
        samples.tickets_[input.port.name].push_back(input.tickets.at(name));
    }
    if (others_.empty()) return;
    // The report keeps warnings, so this one names neither a folder nor a member.
    std::set<std::string> kinds;
    for (const std::string& other : others_) kinds.insert("*" + Path(other).extension().string());
    warnings.push_back(fmt::format("{}: {} files are passed over, as no {} samples: {}", last_component(path_),
                                   others_.size(), format_, some_of({kinds.begin(), kinds.end()})));
  }

 private:
  struct Input {
    Port port;
    Field processor;
    std::unordered_map<std::string, TensorStore::Ticket> tickets;
  };

  bool is_sample(std::string_view file) const {
    const std::string suffix = lower_case(Path(file).extension().string());
    if (format_ == "Image") return suffix == ".jpg" || suffix == ".jpeg" || suffix == ".png";
    return suffix == (format_ == "Binary" ? ".bin" : ".npy");
  }

  Tensor value_of(Member& member, const Input& input, std::map<std::string, Array>& dict) const {
    const Port& port = input.port;
    if (format_ == "Image") return read_picture(member.bytes, port, entry_, input.processor, member.place);
    if (format_ == "Binary") return read_binary(member.bytes, port, member.place);
    if (format_ == "Numpy") {
      std::string bytes = inputs_.size() == 1 ? std::move(member.bytes) : member.bytes;
      return checked_value(Tensor::from(parse_npy(std::move(bytes), member.place)), port, member.place);
    }
    if (dict.contains(port.name)) return checked_value(Tensor::from(std::move(dict[port.name])), port, member.place);
    const std::vector<std::string> keys = mapped(std::views::keys(dict));
    throw Error({.file = member.place,
                 .cause = fmt::format("it has no array for the input \"{}\", only {}", port.name, some_of(keys)),
                 .remedy = "save a dict with a key for each input"});
  }

  void keep(Member& member, TensorStore& store) {
    std::map<std::string, Array> dict;
    if (format_ == "NumpyObject") dict = parse_npy_dict(member.bytes, member.place);
    for (Input& input : inputs_) {
      const Tensor value = value_of(member, input, dict);
      const std::string print = fingerprint_of(value);
      if (!kept_.contains(print)) kept_[print] = store.put(value);
      input.tickets[Path(member.name).stem()] = kept_[print];
    }
  }

  Field entry_;
  Path path_;
  std::string format_;
  std::vector<Input> inputs_;
  std::set<std::string> names_;
  std::vector<std::string> others_;
  std::unordered_map<std::string, TensorStore::Ticket> kept_;  // The key is a fingerprint of the values.
};

Samples::Samples(const BuildConfig& config, const std::vector<Port>& inputs, const Path& work_folder,
                 const ProgressSink& progress, std::vector<std::string>& warnings)
    : store_(work_folder) {
  const Field list = config.quant("input_configs");
  const std::vector<Field> entries = entries_for(list, inputs);
  const std::vector<Field> processors = entries_for(config.root["input_processors"], inputs);
  if (inputs.empty()) list.fail("the model has no input to calibrate", "check that it is the right model");
  std::vector<Source> sources;
  int64_t most = INT64_MAX;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!entries[i].present())
      list.fail(fmt::format("it has no entry for the input \"{}\"", inputs[i].name), "add one");
    const auto same =
        std::ranges::find(sources, &entries[i].json(), [](const Source& own) { return &own.entry().json(); });
    Source& source = same != sources.end() ? *same : sources.emplace_back(entries[i], config);
    source.feed(inputs[i], processors[i]);
    most = std::min(most, source.most());
  }
  Progress reading(progress, "reading samples", static_cast<double>(sources.size()));
  const auto first_names = [&] {
    const std::set<std::string>& all = sources[0].names();
    names_.assign(all.begin(), std::next(all.begin(), std::min(most, std::ssize(all))));
  };
  if (most < INT64_MAX) sources[0].read([](const std::string&) { return false; }, store_);
  first_names();
  const auto chosen = [&](const std::string& name) {
    return names_.empty() || std::ranges::binary_search(names_, name);
  };
  parallel_for(std::ssize(sources), 1, [&](int64_t index, int64_t) { sources[index].read(chosen, store_); });
  first_names();
  for (const Source& source : sources) {
    source.require_all_of(sources[0]);
    sources[0].require_all_of(source);
    source.hand_over(*this, warnings);
  }
  reading.finish();
}

TensorMap Samples::read(int64_t sample) const {
  TensorMap frame;
  for (const auto& [input, tickets] : tickets_) frame[input] = store_.get(tickets[sample]);
  return frame;
}

std::vector<int64_t> spread_indices(int64_t count, int64_t most) {
  std::vector<int64_t> chosen(std::min(most, count));
  for (int64_t i = 0; i < std::ssize(chosen); ++i) chosen[i] = ((2 * i) + 1) * count / (2 * std::ssize(chosen));
  return chosen;
}

void Samples::hold_back() {
  constexpr int64_t kMostHeldBack = 16;
  const std::vector<int64_t> chosen = spread(std::min(kMostHeldBack, count() / 4));
  for (const int64_t sample : chosen | std::views::reverse) {
    const int64_t last = count() - 1;
    std::swap(names_[sample], names_[last]);
    for (auto& [input, tickets] : tickets_) std::swap(tickets[sample], tickets[last]);
    ++held_back_;
  }
}

std::vector<int64_t> Samples::held_back() const {
  return held_back_ > 0 ? mapped(std::views::iota(count(), std::ssize(names_))) : spread(count());
}

}  // namespace tare
