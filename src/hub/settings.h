#pragma once

#include <string>

#include "base/file.h"
#include "hub/http.h"

namespace tare {

struct HubSettings {
  // By huggingface_hub's variables and defaults. An empty variable counts as unset.
  static HubSettings from_environment();

  Path cache;
  std::string endpoint = "https://huggingface.co";  // Without a final slash.
  bool offline = false;
  Seconds query_timeout{10};
  Seconds download_timeout{10};
  HttpOptions http;
};

}  // namespace tare
