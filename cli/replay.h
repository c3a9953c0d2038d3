// Runs a receipt's request again, in this process, with the receipt's tokens as the expected ones.

#pragma once

#include "cli/receipt_file.h"
#include "compute_service/api/generator.h"

namespace lockstep {

struct Replayed {
  // The replay stops at the first token that differs, and then has no summary. Otherwise the
  // summary holds a receipt.
  compute::v1::Sample sample;
  // How this release resolves the receipt's request, as the fields of a receipt.
  json::object resolved_fields;
};

// The model reads the prompt's tokens that the receipt records, under the constraint that it
// records.
absl::StatusOr<Replayed> ReplayReceipt(compute::Generator& generator, const Receipt& receipt,
                                       compute::ReplaySpec replay);

}  // namespace lockstep
