// What a layout can hold, as far as the planner needs to know.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "formats/scheme.h"
#include "model/inventory.h"

namespace tare {

// Which linears a job quantizes. Each value includes those after it.
enum class Extent : uint8_t { kAll, kMlp, kExperts };

class Storage {
 public:
  virtual ~Storage() = default;

  virtual std::string_view name() const = 0;

  // Returns the scheme with this layout's scale types and rule, and with zero points if the layout always has them.
  // Returns none if it cannot hold the scheme.
  virtual std::optional<Scheme> fit(Scheme scheme, DType float_type) const = 0;
  // Says why it cannot hold this linear in a scheme that fits. Empty if it can.
  virtual std::string objection(const Site& site, const MatrixSpec& linear, const Scheme& scheme) const = 0;

  // Only GGUF holds ggml's types. It is also planned and written by code of its own; see layouts/gguf.
  virtual bool is_gguf() const { return false; }
  // A layout without codes stores the decoded weights.
  virtual bool holds_codes() const { return true; }
  virtual bool holds(const CacheScheme& /*cache*/) const { return false; }
  virtual bool holds_several_schemes() const { return false; }
  virtual bool prefers_zero_points(const Scheme& /*scheme*/) const { return false; }
  // Whether W4A16 stands for one scale per row here, unless a group size is stated.
  virtual bool has_w4a16_in_rows() const { return false; }
  virtual Extent widest_extent() const { return Extent::kAll; }
  // Returns the type in which it stores a tensor that stays floats.
  virtual DType kept_type(DType source) const { return source; }

  // Whether the site's inputs are multiplied by a stored vector at run time, which then takes any smoothing.
  enum class PreScale : uint8_t { kNever, kPossible, kIfSmoothed, kAlways };
  virtual PreScale pre_scale(const Site& /*site*/, const Scheme& /*scheme*/) const { return PreScale::kNever; }
  // This is the rule of release 0.1. A run that it began can resume only with the same tensors.
  virtual PreScale first_pre_scale(const Site& site, const Scheme& scheme) const { return pre_scale(site, scheme); }
};

}  // namespace tare
