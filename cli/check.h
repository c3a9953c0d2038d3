// `lockstep check`: compiles constraints and judges texts, without a model or a server.

#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "grammar_service/grammar/limits.h"
#include "grammar_service/grammar/source.h"

namespace lockstep {

// Exactly one of `constraint` and `batch_file` is set.
struct CheckOptions {
  std::optional<grammar::ConstraintSource> constraint;
  std::string constraint_place;     // Its file or flag, for errors.
  std::filesystem::path text_file;  // With `constraint`, and optional. "-" is standard input.

  std::filesystem::path batch_file;       // "-" is standard input.
  std::string vocabulary;                 // A file or a model. Without it each byte is a token.
  std::filesystem::path timings_file;     // Optional.
  grammar::CompileOptions batch_options;  // For every JSON Schema row: --any-key-order, --lenient.

  grammar::Limits limits;
};

// Prints results to standard output and errors to standard error. Returns the exit status: 0 for
// success, 1 for a text that is not a complete output, and 2 for bad input.
int RunCheck(const CheckOptions& options);

}  // namespace lockstep
