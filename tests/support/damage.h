#pragma once

#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "support/scratch.h"

namespace tare {

// Every truncation must be an Error. Changed bytes may also give a result, which `read` should check.
template <class Read>
void expect_survives_damage(std::string_view bytes, const Read& read) {
  for (size_t size = 0; size < bytes.size(); ++size) {
    SCOPED_TRACE(size);
    // Without a terminator, so that a sanitizer sees a read of one byte too many.
    const std::vector<char> start(bytes.begin(), bytes.begin() + size);
    error_of([&] { read(std::string_view(start.data(), size)); });
  }
  std::mt19937 random(1);
  for (int round = 0; round < 1000; ++round) {
    std::vector<char> changed(bytes.begin(), bytes.end());
    for (int i = 0; i <= round % 3; ++i) changed[random() % changed.size()] = static_cast<char>(random());
    try {
      read(std::string_view(changed.data(), changed.size()));
    } catch (const Error& error) {
      EXPECT_FALSE(error.problem().remedy.empty()) << error.what();
    }
  }
}

}  // namespace tare
