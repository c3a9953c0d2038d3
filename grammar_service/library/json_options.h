// The JSON texts that the C interface takes and gives.

#pragma once

#include <string>
#include <string_view>

#include "common/base/status.h"
#include "grammar_service/grammar/limits.h"
#include "grammar_service/grammar/report.h"
#include "grammar_service/grammar/source.h"

namespace lockstep::grammar {

struct CompileRequest {
  ConstraintSource source;
  Limits limits;
};

// `options` and `limits` may be null. A key that is not known is an error.
absl::StatusOr<CompileRequest> ReadCompileRequest(std::string_view kind, std::string_view text,
                                                  const char* options);
absl::StatusOr<Limits> ReadLimits(const char* limits);

std::string ReportAsJson(const CompileReport& report);

}  // namespace lockstep::grammar
