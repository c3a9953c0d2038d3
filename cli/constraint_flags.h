// CONSTRAINT on the command line, which `generate` and `check` share.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/program/flags.h"
#include "grammar_service/grammar/limits.h"
#include "grammar_service/grammar/source.h"

namespace lockstep {

struct ConstraintFlags {
  // The flags that give a constraint, of which one at most may be set.
  static std::vector<std::string> Names();

  void AddTo(Command& target);

  // Reads the file, if there is one. Nothing if no constraint was given. `batch_file` is the
  // command's --batch, or empty.
  absl::StatusOr<std::optional<grammar::ConstraintSource>> Read(
      const grammar::Limits& limits, const std::string& batch_file) const;

  // What an error in the constraint should name: its file or its flag.
  std::string Place() const;

  const Command* command = nullptr;
  std::optional<std::string> json_schema_file;
  std::optional<std::string> lark_file;
  std::optional<std::string> gbnf_file;
  std::optional<std::string> structural_tag_file;
  std::optional<std::string> regex;
  std::vector<std::string> choices;
  std::string start_rule;
  grammar::CompileOptions options;
};

// The path that a FILE argument names: "-" is standard input.
inline std::string PathOf(const std::string& file) { return file == "-" ? "/dev/stdin" : file; }

}  // namespace lockstep
