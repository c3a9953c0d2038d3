// Converts the fields of field_table.h between JSON and their proto messages, by reflection.

#pragma once

#include <google/protobuf/message.h>

#include "common/base/json.h"
#include "compute_service/api/field_table.h"

namespace lockstep::compute {

// Copies those of `fields` that `request` has into `message`. A null is an absent field, and a
// value of the wrong type is refused by name.
absl::Status ReadFields(std::span<const RequestField> fields, const json::object& request,
                        google::protobuf::Message& message);
// The reverse of ReadFields, for the fields that are set and belong in a receipt.
void WriteFields(std::span<const RequestField> fields, const google::protobuf::Message& message,
                 json::object& request);

// A float as it was probably typed, such as 0.7, if that reads back as the same float.
double ShortestDouble(float number);

}  // namespace lockstep::compute
