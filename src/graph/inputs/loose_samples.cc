// Reads samples that no config describes: arrays or pictures, in a file, a folder or an archive.
#include "graph/inputs/samples.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <set>

#include "base/strings.h"
#include "graph/inputs/npy.h"
#include "graph/inputs/picture_settings.h"
#include "graph/inputs/sample_arrays.h"
#include "graph/inputs/sample_files.h"
#include "io/archive.h"

namespace tare {
namespace {

constexpr const char* kSaveArrays = "save each sample's inputs with numpy.savez(file, **inputs)";

std::string suffix_of(std::string_view file) { return lower_case(Path(file).extension().string()); }
bool holds_picture(std::string_view file) { return contains(std::array{".jpg", ".jpeg", ".png"}, suffix_of(file)); }
bool holds_arrays(std::string_view file) { return contains(std::array{".npy", ".npz"}, suffix_of(file)); }

bool holds_other_picture(std::string_view file) {
  return contains(std::array{".avif", ".bmp", ".gif", ".heic", ".tif", ".tiff", ".webp"}, suffix_of(file));
}

// Keeps each file's arrays on disk, and groups those that belong to the same samples.
class ArrayGroups {
 public:
  ArrayGroups(const OnnxModel& model, const Path& work_folder) : store(work_folder), model_(model) {}

  void add(Member member) {
    const Path place = member.place;
    if (holds_picture(member.name)) {
      if (!pictures_) pictures_.emplace(model_, place);
      keep(place, ports_[0], pictures_->read(member.bytes, place));
    } else if (suffix_of(member.name) == ".npz") {
      add_named(parse_npz(member.bytes, place, kMaxSampleBytes), place);
    } else if (npy_holds_objects(member.bytes, place)) {
      add_named(parse_npy_dict(member.bytes, place), place);
    } else {
      add_lone(Tensor::from(parse_npy(std::move(member.bytes), place)), place);
    }
  }

  TensorStore store;
  std::map<std::string, std::map<std::string, TensorStore::Ticket>> groups;  // The keys are a place and an input.

 private:
  void keep(const std::string& group, const Port& port, Tensor value) {
    groups[group][port.name] = store.put(in_port_type(std::move(value), port, group));
  }

  void add_named(std::map<std::string, Array> arrays, const std::string& place) {
    if (ports_.size() == 1 && arrays.size() == 1)
      return keep(place, ports_[0], Tensor::from(std::move(arrays.begin()->second)));
    for (const Port& port : ports_) {
      if (!arrays.contains(port.name)) {
        throw Error({.file = place,
                     .cause = fmt::format("it has no array for the input \"{}\", only: {}", port.name,
                                          some_of(mapped(std::views::keys(arrays)))),
                     .remedy = "save an array under each input's name, as numpy.savez(file, **inputs) does"});
      }
      keep(place, port, Tensor::from(std::move(arrays[port.name])));
    }
  }

  // The file or its folder is named after the input, unless there is only one.
  void add_lone(Tensor value, const Path& place) {
    if (ports_.size() == 1) return keep(place, ports_[0], std::move(value));
    const Path folder = place.parent_path();
    for (const Port& port : ports_) {
      if (place.stem() == file_name_of(port)) return keep(folder / "*.npy", port, std::move(value));
      if (folder.filename() == file_name_of(port))
        return keep(folder.parent_path() / "*" / place.filename(), port, std::move(value));
    }
    throw Error({.file = place,
                 .cause = "neither it nor its folder is named after one of the inputs: " +
                          some_of(mapped(ports_, file_name_of)),
                 .remedy = "name it INPUT.npy or INPUT/SAMPLE.npy, or save all inputs in one .npz file"});
  }

  const OnnxModel& model_;
  const std::vector<Port>& ports_ = model_.graph.inputs;
  std::optional<PictureSettings> pictures_;
};

// A large folder costs only its listing, since at most `most` files of each input are read.
void read_files(const Path& path, const OnnxModel& model, int64_t most, ArrayGroups& arrays,
                std::vector<std::string>& warnings) {
  if (is_file(path) && (holds_arrays(path.native()) || holds_picture(path.native())))
    return arrays.add({path.filename(), path, read_file(path, kMaxSampleBytes)});
  if (is_file(path) && contains(std::array{".csv", ".tsv", ".txt", ".json", ".jsonl", ".parquet", ".pt", ".pkl"},
                                suffix_of(path.native())))
    throw Error({.file = path, .cause = "an ONNX model's samples are arrays or pictures", .remedy = kSaveArrays});
  std::set<std::string> found;
  std::vector<std::string> unread;
  const auto list = [&](std::string_view name) {
    if (holds_arrays(name) || holds_picture(name)) found.emplace(name);
    if (holds_other_picture(name)) unread.emplace_back(name);
    return false;
  };
  for_each_member(path, list, kMaxSampleBytes, [](const Member&) {}, kMaxArchiveBytes);
  if (found.empty()) {
    throw Error({.file = path, .cause = "it holds no .npz, .npy, .jpg or .png file", .remedy = kSaveArrays});
  }
  if (!unread.empty()) warnings.push_back("passed over, since they are not JPEG or PNG: " + some_of(unread));
  const std::vector<std::string> names(found.begin(), found.end());
  std::set<std::string, std::less<>> chosen;
  for (const int64_t index : spread_indices(std::ssize(names), most)) chosen.insert(names[index]);
  for (const Port& port : model.graph.inputs) chosen.insert(file_name_of(port) + ".npy");
  for_each_member(
      path, [&](std::string_view name) { return chosen.contains(name); }, kMaxSampleBytes,
      [&](Member member) { arrays.add(std::move(member)); }, kMaxArchiveBytes);
}

}  // namespace

Samples::Samples(const Path& path, const OnnxModel& model, int64_t most, const Path& work_folder)
    : store_(work_folder) {
  const std::vector<Port>& ports = model.graph.inputs;
  if (ports.empty())
    throw Error(
        {.file = model.file, .cause = "it has no input for samples", .remedy = "check that it is the right model"});
  ArrayGroups arrays(model, work_folder);
  read_files(path, model, most, arrays, warnings);
  std::vector<SampleStack> stacks;
  int64_t total = 0;
  for (const auto& [place, tickets] : arrays.groups) {
    const auto shape_for = [&](const Port& port) {
      if (tickets.contains(port.name)) return tickets.at(port.name).outline.shape;
      throw Error({.file = place,
                   .cause = fmt::format("there is no such file for the input \"{}\"", port.name),
                   .remedy = "give every input the same samples, under the same names"});
    };
    if (std::ranges::all_of(ports, [&](const Port& port) { return element_count(shape_for(port)) == 0; }))
      throw Error({.file = place, .cause = "it holds no values", .remedy = "remove it, or mend what made it"});
    // Where there are several files, each is taken as the batch that its owner runs.
    total += stacks.emplace_back(ports, mapped(ports, shape_for), arrays.groups.size() == 1 ? most : 0, place).count();
  }
  const std::vector<int64_t> chosen = spread_indices(total, most);
  auto next = chosen.begin();
  auto stack = stacks.begin();
  for (int64_t first = 0; const auto& [place, tickets] : arrays.groups) {
    const auto end = std::lower_bound(next, chosen.end(), first + stack->count());
    for (auto own = next; own != end; ++own)
      names_.push_back(stack->count() > 1 ? fmt::format("{}[{}]", place, *own - first) : place);
    for (size_t i = 0; i < ports.size() && next != end; ++i) {
      const Tensor array = arrays.store.get(tickets.at(ports[i].name));
      for (auto own = next; own != end; ++own)
        tickets_[ports[i].name].push_back(
            store_.put(checked_value(stack->part(i, array, *own - first), ports[i], names_[own - chosen.begin()])));
    }
    next = end;
    first += stack++->count();
  }
  if (count() > 1 && are_all_equal())
    warnings.emplace_back("all the samples are the same, so the figures say little about other inputs");
}

bool Samples::are_all_equal() const {
  for (int64_t sample = 1; sample < count(); ++sample) {
    for (const std::string& input : std::views::keys(tickets_)) {
      if (fingerprint_of(read(sample, input)) != fingerprint_of(read(0, input))) return false;
    }
  }
  return true;
}

}  // namespace tare
