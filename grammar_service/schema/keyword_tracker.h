// Decides which keywords of a schema are read, and records in the report whether each was enforced,
// left out or ignored. Not thread-safe.

#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "common/base/status.h"
#include "grammar_service/grammar/report.h"
#include "grammar_service/schema/document.h"
#include "grammar_service/schema/subschema.h"

namespace lockstep::grammar {

struct ReaderOptions {
  // Whether invalid parts are left out too, and not only those that cannot be enforced.
  bool is_best_effort() const { return lenient && is_arguments; }

  bool lenient = false;
  bool literal_schema = false;
  bool is_arguments = false;  // The schema is a tool's parameters.
  bool is_outline = false;    // Keywords that can be costly are left out.
};

class KeywordTracker {
 public:
  // `refused` lists the locations to leave out. A `oneOf` that is listed once is read as `anyOf`,
  // and one that is listed twice is left out. The list and the report must outlive this object.
  KeywordTracker(const ReaderOptions& options, std::span<const Refusal> refused,
                 CompileReport& report);

  // The keyword's value, whether or not it is read. Null if it is absent or a misplaced null.
  const json::value* Peek(const SchemaLocation& schema, std::string_view name) const;
  // Returns the keyword if it is present and should be read. If it is left out, marks `read` as
  // widened.
  std::optional<SchemaLocation> Find(const SchemaLocation& schema, std::string_view name,
                                     Subschema& read);
  // Returns how often the location is listed in `refused`. A listed one is then reported as left
  // out.
  int RefusalCount(const SchemaLocation& location);

  // Leaves out a keyword that cannot be enforced. Without the lenient option, returns an error.
  absl::Status LeaveOut(const SchemaLocation& keyword, std::string_view why, Subschema& read);
  // Leaves out a location that cannot be read, and reports `error`. Returns false if it was left
  // out already.
  bool Drop(const SchemaLocation& location, const absl::Status& error);
  void Ignore(const SchemaLocation& keyword, std::string_view why);
  // Reports the keywords of a schema that have no effect where they are.
  void NoteIgnored(const SchemaLocation& schema, Types types, bool is_reference);

  // Completes the report.
  void Finish();

 private:
  struct Refused {
    int count = 0;
    bool is_met = false;
  };

  bool Reads(const SchemaLocation& schema, std::string_view name) const;
  void Report(const std::string& pointer, std::string line);

  ReaderOptions options_;
  std::span<const Refusal> refusals_;
  CompileReport& report_;
  absl::flat_hash_map<std::string, Refused> refused_;  // By pointer.
  absl::flat_hash_set<std::string> left_out_;          // The pointers in the report.
  // Pairs of keyword and reason. The report lists only the first location of each.
  std::set<std::pair<std::string_view, std::string_view>> ignored_;
  std::vector<std::pair<std::string_view, const json::value*>> used_;  // Keywords, with repeats.
  std::set<const json::value*> unenforced_;
};

// The error for a keyword that is refused, where the lenient option is off.
absl::Status ErrorOf(const Refusal& refusal);

}  // namespace lockstep::grammar
