// Converts between grammar.proto's messages and the plain structs of session/.

#pragma once

#include <string>

#include "common/rpc/grammar_wire.h"
#include "grammar_service/session/operation.h"
#include "lockstep/grammar/v1/grammar.pb.h"

namespace lockstep::grammar {

absl::StatusOr<ConstraintSource> FromProto(const v1::Grammar& message);
v1::Grammar ToProto(const ConstraintSource& source);

// A malformed message gives an operation that holds the error.
Operation FromProto(const v1::Operation& message);

v1::CompileReport ToProto(const CompileReport& report, const std::string& grammar_hash);
v1::Result ToProto(const Result& result, MaskEncoder& masks);

}  // namespace lockstep::grammar
