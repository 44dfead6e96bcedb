// What one rank has made of a site, for the others' followers.
#pragma once

#include "base/message.h"
#include "formats/layer_result.h"
#include "model/inventory.h"

namespace tare {

// Its scales and its bands.
void pack_result(const Site& site, const LayerResult& result, Message& parcel);
void unpack_results(const Site& site, const Format& format, Message parcel, const ResultSink& sink);

}  // namespace tare
