#include "devices/cuda_library.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include "base/environment.h"
#include "base/error.h"

namespace tare {
namespace {

std::string chosen_library() { return environment_variable({"TARE_CUDA_LIBRARY"}); }

[[noreturn]] void refuse_back_end(const std::string& cause) {
  throw Error({.fault = Fault::kMachine,
               .cause = fmt::format("the CUDA back end cannot be loaded ({})", cause),
               .remedy = chosen_library().empty()
                             ? "install tare with pip and its cuda extra, or in a checkout run scripts/build-cuda"
                             : "check the file that TARE_CUDA_LIBRARY names"});
}

[[noreturn]] void throw_device_failure(const char* cause, bool is_full) {
  throw Error({.fault = Fault::kMachine,
               .place = current_device() != nullptr ? device_label() : "",
               .cause = is_full ? "the GPU is out of memory" : fmt::format("the GPU has failed ({})", cause),
               .remedy = fmt::format("{}, or pass --device cpu; quantize and eval then go on from what they have saved",
                                     is_full ? "stop the other programs on it" : "check it with nvidia-smi")});
}

}  // namespace

bool may_have_gpu() { return !chosen_library().empty() || ::dlopen("libcuda.so.1", RTLD_LAZY) != nullptr; }

// The library is never closed, since its handles live as long as the process.
const BackEnd& cuda_back_end() {
  const std::string chosen = chosen_library();
  void* library = ::dlopen(chosen.empty() ? "libtare_cuda.so" : chosen.c_str(), RTLD_NOW);
  void* entry = library != nullptr ? ::dlsym(library, "tare_cuda_back_end") : nullptr;
  if (entry == nullptr) refuse_back_end(::dlerror());
  const BackEnd* back_end =
      reinterpret_cast<decltype(&tare_cuda_back_end)>(entry)(sizeof(BackEnd), throw_device_failure);
  if (back_end == nullptr) refuse_back_end("it was built for another version of tare");
  return *back_end;
}

}  // namespace tare
