// `lockstep check --batch`: compiles the constraint of each row and judges its texts by the masks,
// token by token.

#pragma once

#include "cli/check.h"
#include "common/base/status.h"

namespace lockstep {

// Prints a line for each row. A bad row prints its error but does not fail the command. A file that
// cannot be read or written does.
absl::Status CheckBatch(const CheckOptions& options);

}  // namespace lockstep
