// What most tests need: a folder to work in, and a way to look at an Error.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/file.h"

namespace tare {

class Scratch {
 public:
  Scratch() {
    std::string name = std::filesystem::temp_directory_path() / "tare-test-XXXXXX";
    expect(::mkdtemp(name.data()) != nullptr);
    folder_ = name;
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  const Path& folder() const { return folder_; }
  Path operator/(const Path& name) const { return folder_ / name; }

  Path write(const Path& name, std::string_view contents) const {
    make_folders((folder_ / name).parent_path());
    File::create(folder_ / name).write(0, contents);
    return folder_ / name;
  }

 private:
  Path folder_;
};

// The message of the Error that the action throws, which must be of that fault.
template <class Action>
std::string error_of(const Action& action, Fault fault = Fault::kInput) {
  try {
    action();
  } catch (const Error& error) {
    EXPECT_EQ(error.problem().fault, fault) << error.what();
    return error.what();
  }
  ADD_FAILURE() << "no Error was thrown";
  return "";
}

}  // namespace tare
