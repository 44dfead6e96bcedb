#include "folder.h"

#include <algorithm>
#include <cstdlib>
#include <string>

#include "base/error.h"

namespace tare {
namespace {

class Folder {
 public:
  Folder() { expect(::mkdtemp(name_.data()) != nullptr); }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() { remove_path(name_); }

  Path emptied() const {
    for (const Path& file : list_folder(name_)) remove_path(file);
    return name_;
  }

 private:
  std::string name_ = std::filesystem::temp_directory_path() / "tare-fuzz-XXXXXX";
};

Path empty_folder() {
  static const Folder kFolder;
  return kFolder.emptied();
}

}  // namespace

Path as_file(std::string_view input, std::string_view name) {
  Path path = empty_folder() / name;
  File::create(path).write(0, input);
  return path;
}

Path as_files(std::string_view input, std::initializer_list<std::string_view> names) {
  Path folder = empty_folder();
  for (const std::string_view name : names) {
    const std::string_view part = input.substr(0, input.find('\f'));
    if (!part.empty()) File::create(folder / name).write(0, part);
    input.remove_prefix(std::min(part.size() + 1, input.size()));
  }
  return folder;
}

}  // namespace tare
