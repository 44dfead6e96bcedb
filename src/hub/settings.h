// The hub's settings, from the same environment variables as huggingface_hub's.
#pragma once

#include <string>

#include "base/file.h"
#include "hub/http.h"

namespace tare {

struct HubSettings {
  // The defaults are huggingface_hub's too. An empty variable counts as unset.
  static HubSettings from_environment();

  Path cache;
  std::string endpoint = "https://huggingface.co";  // It has no final slash.
  bool offline = false;
  Seconds query_timeout{10};
  Seconds download_timeout{10};
  HttpOptions http;
};

}  // namespace tare
