// Runs a receipt's request again, in this process, with the receipt's tokens as the expected ones.

#pragma once

#include "cli/receipt_file.h"
#include "compute_service/server/generator.h"

namespace lockstep {

// Stops once a token differs, and the result then has no summary. Otherwise the summary holds the
// replay's own receipt.
absl::StatusOr<compute::v1::Sample> ReplayReceipt(compute::Generator& generator,
                                                  const Receipt& receipt,
                                                  compute::ReplaySpec replay);

}  // namespace lockstep
