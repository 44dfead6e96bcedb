#include "io/checksum.h"

#include <zlib.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "base/matrix.h"
#include "base/sizes.h"
#include "base/threads.h"

namespace tare {
namespace {

constexpr int64_t kBytesPerTask = 256 * kKiB;

uint32_t crc_of(std::span<const std::byte> bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

}  // namespace

uint32_t checksum_share(uint32_t checksum, int64_t following) { return crc32_combine(checksum, 0, following); }

uint32_t checksum_share(std::span<const std::byte> piece, int64_t following) {
  std::atomic<uint32_t> sum = 0;
  parallel_for(std::ssize(piece), kBytesPerTask, [&](int64_t begin, int64_t end) {
    sum ^= checksum_share(crc_of(piece.subspan(begin, end - begin)), std::ssize(piece) - end + following);
  });
  return sum;
}

uint32_t checksum_of(const File& file, int64_t offset, int64_t bytes) {
  std::atomic<uint32_t> sum = 0;
  parallel_for(bytes, kBytesPerTask, [&](int64_t begin, int64_t end) {
    std::vector<std::byte> piece(end - begin);
    file.read(offset + begin, piece);
    sum ^= checksum_share(crc_of(piece), bytes - end);
  });
  return sum;
}

bool same_contents(const Path& first, const Path& second) {
  const File one = File::open(first);
  const File other = File::open(second);
  std::vector<std::byte> left;
  std::vector<std::byte> right;
  return one.size() == other.size() && std::ranges::all_of(cut(one.size(), kMiB), [&](Range part) {
           left.resize(part.count);
           right.resize(part.count);
           one.read(part.first, left);
           other.read(part.first, right);
           return left == right;
         });
}

}  // namespace tare
