// Reads safetensors headers from the hub with Range requests, so that a dry run downloads no weights.
#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <future>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/lists.h"
#include "hub/client.h"
#include "io/safetensors.h"

namespace tare {
namespace {

using Header = std::vector<StoredTensor>;

constexpr size_t kConnections = 8;

// The length comes first, on its own, so that no byte of the weights is asked for.
Header fetch_header(HubClient& client, const std::string& commit, const HubFile& file, const std::string& shown_name) {
  uint64_t length = 0;
  constexpr int64_t kLengthBytes = sizeof length;
  constexpr int64_t kLongestHeader = 100'000'000;
  if (file.size > kLengthBytes) std::memcpy(&length, client.read(commit, file, 0, kLengthBytes).data(), kLengthBytes);
  if (length == 0 || std::cmp_greater(length, std::min(kLongestHeader, file.size - kLengthBytes))) {
    throw Error({.file = shown_name,
                 .cause = "it is not a safetensors file: it does not start with a whole header of at most 100 MB",
                 .remedy = "choose another revision or repository"});
  }
  return parse_header(client.read(commit, file, kLengthBytes, static_cast<int64_t>(length)), file.size, shown_name);
}

}  // namespace

void add_hub_headers(const HubSettings& settings, const std::string& repository, const std::string& commit,
                     const std::vector<HubFile>& files, const ProgressSink& sink, TensorSet& tensors) {
  std::vector<std::promise<Header>> promised(files.size());
  std::vector<std::future<Header>> headers = mapped(promised, [](auto& promise) { return promise.get_future(); });

  // Files are claimed in order, so all before one that fails are finished.
  std::atomic<size_t> next = 0;
  const auto work = [&](const std::stop_token& stop, const std::unique_ptr<HubClient>& client) {
    for (size_t at = next++; at < files.size() && !stop.stop_requested(); at = next++) {
      try {
        promised[at].set_value(fetch_header(*client, commit, files[at], Path(repository) / files[at].name));
      } catch (...) {
        next = files.size();
        promised[at].set_exception(std::current_exception());
      }
    }
  };
  std::vector<std::jthread> workers;
  while (workers.size() < std::min(kConnections, files.size())) {
    workers.emplace_back(work, std::make_unique<HubClient>(settings, repository));
  }

  Progress progress(sink, fmt::format("reading the headers of {}", repository), static_cast<double>(files.size()));
  for (auto& header : headers) {
    for (StoredTensor& tensor : header.get()) tensors.add(std::move(tensor.info), {});
    progress.advance(1);
  }
  progress.finish();
}

}  // namespace tare
