// A receipt: one output with all that it takes to replay and check it, as JSON. Its `request` is a
// line that `generate --batch` reads. docs/receipts.md gives the format, which only ever grows.

#pragma once

#include <string_view>

#include "common/base/json.h"
#include "lockstep/compute/v1/compute.pb.h"

namespace lockstep::compute {

inline constexpr int kReceiptVersion = 1;

std::string_view NameOf(v1::FinishReason reason);

// The service must have accepted `generation`.
json::object MakeReceipt(const v1::Generation& generation, const v1::Output& output,
                         const v1::Summary& summary);

}  // namespace lockstep::compute
