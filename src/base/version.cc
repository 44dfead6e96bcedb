#include "tare/version.h"

namespace tare {

std::string_view version() { return TARE_VERSION; }

}  // namespace tare
