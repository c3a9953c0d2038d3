// A receipt: one output with all that it takes to replay and check it, as JSON. Its `request` is a
// line that `generate --batch` reads. docs/receipts.md gives the format, which only ever grows.

#pragma once

#include <string_view>

#include "common/base/json.h"
#include "lockstep/compute/v1/compute.pb.h"

namespace lockstep::compute {

inline constexpr int kReceiptVersion = 2;

std::string_view NameOf(v1::FinishReason reason);

// A receipt's `request`: the generation as it was sent, for one sample alone. The service must have
// accepted it.
json::object RequestOf(const v1::Generation& generation, uint32_t sample_index);

struct ResolvedRequest;

// The values that the server filled in for a request.
struct Resolution {
  const ResolvedRequest& resolved;
  // The version of the rules by which the constraint, if any, was interpreted.
  int reading_version;
};

// The receipt fields that record a Resolution.
json::object FieldsOf(Resolution resolution);

json::object MakeReceipt(const v1::Generation& generation, Resolution resolution,
                         const v1::Output& output, const v1::Summary& summary);

}  // namespace lockstep::compute
