// Reads the receipts that `verify` is given.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/json.h"
#include "compute_service/api/request_defaults.h"
#include "lockstep/compute/v1/compute.pb.h"

namespace lockstep {

struct Receipt {
  std::string place;  // Such as "line 3".
  json::object fields;
  int version = 0;
  // With the seed and the budget that were used, and the receipt's tokens as the expected ones.
  compute::v1::Generation generation;
  // What the server filled in, and the prompt's tokens and the constraint that it ran. Version 1
  // has none of these.
  compute::RequestDefaults defaults;
  compute::v1::Generation recorded;
  // The parts of the fingerprint that are readable text.
  std::string precision;
  std::string kv_type;
  std::optional<double> margin;
};

// The file holds a receipt on each line, or one receipt over several lines, or a JSON list of
// receipts. A batch's failed lines are skipped with a warning. Anything else that is not a receipt
// is an error.
absl::StatusOr<std::vector<Receipt>> ReadReceipts(const std::string& file);

}  // namespace lockstep
