// One attempt to compile a schema to an enforceable normal form, with a given list of keywords left
// out. The lenient option makes repeated attempts, and leaves out more each time.

#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "grammar_service/grammar/limits.h"
#include "grammar_service/grammar/source.h"
#include "grammar_service/schema/keyword_tracker.h"
#include "grammar_service/schema/parts.h"
#include "grammar_service/schema/viability.h"

namespace lockstep::grammar {

struct AttemptOptions {
  CompileOptions compile;
  ReaderOptions reader;
  Narrowing narrowing = Narrowing::kNone;
  bool is_reading_version_1 = false;  // See TermPool.
};

struct Attempt {
  bool has_succeeded() const { return form != nullptr; }

  // After a success.
  std::unique_ptr<NormalForm> form;
  Viability::Costs existence;
  CompileReport report;

  // After a failure: keywords that cannot be enforced, or else an error.
  std::vector<Refusal> refusals;
  absl::Status error;
  std::string error_pointer = "#";  // The JSON pointer that most likely caused the error.
};

Attempt TryNormalForm(const SchemaDocument& document, std::span<const Refusal> refused,
                      const AttemptOptions& options, const Limits& limits, Budget& budget);

}  // namespace lockstep::grammar
