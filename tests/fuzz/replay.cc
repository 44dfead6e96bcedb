// tare_fuzz SEEDS, without libFuzzer: each target must have seeds, and accept them all, since one that is refused would
// leave the fuzzer at the parser's first check.
#include <fmt/format.h>

#include "base/error.h"
#include "base/file.h"
#include "base/sizes.h"
#include "targets.h"

int main(int argc, char** argv) {
  using namespace tare;
  expect(argc == 2);
  int refused = 0;
  for (const FuzzTarget& target : fuzz_targets()) {
    for (const Path& seed : list_folder(Path(argv[1]) / target.name)) {
      try {
        target.run(read_file(seed, kMiB));
      } catch (const Error& error) {
        fmt::println(stderr, "{} is refused: {}", seed.native(), error.what());
        ++refused;
      }
    }
  }
  return refused > 0 ? 1 : 0;
}
