// Lets a test run on a GPU: the emulated one or, if TARE_TEST_GPU is set, the machine's own.
#pragma once

#include <cstdlib>
#include <string>
#include <vector>

namespace tare {

class TestGpu {
 public:
  TestGpu() {
    if (!is_real()) set("TARE_CUDA_LIBRARY", TARE_EMULATED_CUDA);
  }
  TestGpu(const TestGpu&) = delete;
  TestGpu& operator=(const TestGpu&) = delete;
  ~TestGpu() {
    for (const std::string& name : names_) ::unsetenv(name.c_str());
  }

  static bool is_real() { return std::getenv("TARE_TEST_GPU") != nullptr; }

  // Changes the emulated machine until the test ends, and turns to it if the test began on a real GPU.
  void emulate(const std::string& setting, int64_t value) {
    set("TARE_CUDA_LIBRARY", TARE_EMULATED_CUDA);
    set("TARE_EMULATED_" + setting, std::to_string(value));
  }

 private:
  void set(const std::string& name, const std::string& value) {
    ::setenv(name.c_str(), value.c_str(), 1);
    names_.push_back(name);
  }

  std::vector<std::string> names_;
};

}  // namespace tare
