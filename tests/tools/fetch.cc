// tare_fetch NAME [REVISION]: prints the model's folder, for the tests of the hub. Progress goes to standard error.
// With FETCH_FIRST_WAIT set to a number of seconds, retries start after that time.
#include <fmt/format.h>

#include <cstdlib>
#include <string>

#include "base/error.h"
#include "hub/hub.h"

int main(int argc, char** argv) try {
  const tare::ModelRequest request{
      .name = argc > 1 ? argv[1] : "",
      .revision = argc > 2 ? argv[2] : "",
      .progress = [](const tare::ProgressUpdate& update) { fmt::println(stderr, "progress {}", update.fraction); }};
  if (const char* first_wait = std::getenv("FETCH_FIRST_WAIT")) {
    auto settings = tare::HubSettings::from_environment();
    settings.http.first_wait = tare::Seconds(std::stod(first_wait));
    fmt::println("{}", tare::fetch_model(request, settings).string());
  } else {
    fmt::println("{}", tare::locate_model(request).string());
  }
  return 0;
} catch (const tare::Error& error) {
  fmt::println(stderr, "error: {}", error.what());
  return static_cast<int>(error.problem().fault);
}
