// Terms, which are regular expressions over bytes, extended with intersection, complement and
// lookarounds. A term's "texts" are the byte strings that it matches.
//
// Terms are hash-consed: the constructors simplify their arguments (unions are flattened, sorted
// and deduplicated, for example), and equal terms share one id. That keeps the number of distinct
// derivatives small, so that they can serve as DFA states (Owens, Reppy and Turon,
// "Regular-expression derivatives re-examined", 2009). The pool also partitions the bytes into
// classes that none of its terms distinguishes, so a search needs to try only one byte of each.
//
// Not thread-safe, except that many threads may read a pool that no longer grows.

#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "grammar_service/regex/budget.h"
#include "grammar_service/regex/byte_set.h"
#include "grammar_service/regex/fingerprint_map.h"
#include "grammar_service/regex/stable_vector.h"

namespace lockstep::grammar {

using TermId = int32_t;
using TermIds = absl::InlinedVector<TermId, 4>;

// These ids are the same in every pool. They match nothing, the empty text, and every text.
inline constexpr TermId kNoText = 0;
inline constexpr TermId kEmptyText = 1;
inline constexpr TermId kAnyText = 2;

inline constexpr int64_t kUnbounded = std::numeric_limits<int64_t>::max();

inline constexpr int32_t kLongest = 1 << 30;

enum class TermKind : uint8_t {
  kNothing,
  kEmpty,
  kBytes,
  kConcat,
  kChoice,  // Alternatives, the preferred one first.
  kUnion,   // Alternatives whose order does not matter.
  kRepeat,
  kAnd,
  kNot,
  kAhead,   // Lookahead. Consumes nothing; all the remaining text must match parts[0].
  kBehind,  // Lookbehind. Consumes nothing; the previous byte must be in parts[0].
  // A lookbehind that needs more than the previous byte. It consumes nothing. parts[0] is the
  // derivative of "any text, then the lookbehind" by the text so far, so the lookbehind holds when
  // parts[0] is nullable.
  kTracker,
  kMachine,
};

enum class Greed : bool { kGreedy, kLazy };
enum class Polarity : bool { kPositive, kNegative };

class Machine;

struct Term {
  TermKind kind;
  Greed greed = Greed::kGreedy;             // kRepeat.
  Polarity polarity = Polarity::kPositive;  // kAhead, kBehind and kTracker.

  bool nullable = false;       // Matches the empty text. Meaningless if `starts_behind`.
  bool may_skip = false;       // Might match without taking a byte.
  bool has_look = false;       // Holds a kAhead, a kBehind or a kTracker.
  bool has_tracker = false;    // Holds a kTracker, even inside an operand of kAnd or kNot.
  bool looks_far = false;      // One of those asks about more than the last character.
  bool starts_behind = false;  // Might look behind before it takes a byte.
  bool is_literal = true;      // Built from single bytes without repeats, so it has few texts.
  bool is_plain = true;        // No lookaround, kAnd or kNot, so only kNoText is empty.

  uint32_t shape_hash = 0;    // A hash of the term without its counts.
  int64_t min_count = 0;      // kRepeat.
  int64_t max_count = 0;      // kRepeat.
  int64_t largest_count = 0;  // The largest finite bound of any repeat inside.
  // A lower bound on the length of a match in characters, capped at kLongest. It is exact for a
  // plain term.
  int32_t min_length = 0;
  int32_t max_rest_length = 0;  // If plain: no derivative has a greater min_length.
  Machine* machine = nullptr;   // kMachine.
  int64_t machine_state = 0;    // kMachine.
  TermIds parts;
  ByteSet first;  // A superset of the bytes that can start a match. Exact for kBytes.
  Fingerprint fingerprint;
};

class TermPool {
 public:
  // Bytes outside `alphabet` never match. Memory is charged to `budget`, which must last for as
  // long as the pool grows.
  explicit TermPool(Budget& budget, const ByteSet& alphabet = ByteSet::All());

  // Replaces the budget, so that the pool may outlive the first one.
  void ChargeTo(Budget& budget) { budget_ = &budget; }

  // The reference lasts as long as the pool.
  const Term& operator[](TermId id) const { return terms_[id]; }

  size_t size() const { return terms_.size(); }
  const ByteSet& alphabet() const { return alphabet_; }

  // Set when replaying a receipt of reading version 1, which must get the same masks as when it was
  // written. That version refused more constraints, and its derivatives wrongly lost matches of a
  // group such as `(a+b?)` when any text could follow it. Importer copies this flag.
  bool is_reading_version_1() const { return is_reading_version_1_; }
  void set_is_reading_version_1(bool is_first) { is_reading_version_1_ = is_first; }

  TermId Bytes(ByteSet bytes);
  TermId Literal(std::string_view text);
  // Any one of the texts, as a trie.
  TermId Literals(std::vector<std::string> texts);
  // Adds one text to a trie, which is a result of Literals or kNoText.
  TermId WithLiteral(TermId trie, std::string_view text);
  TermId Concat(TermId left, TermId right);
  TermId Sequence(const TermIds& parts);
  TermId Choice(TermIds parts);
  TermId Union(const TermIds& parts);
  TermId Repeat(TermId body, int64_t min_count, int64_t max_count, Greed greed = Greed::kGreedy);
  TermId Optional(TermId body) { return Repeat(body, 0, 1); }
  TermId And(const TermIds& parts);
  TermId Not(TermId term);
  TermId Ahead(TermId rest, Polarity polarity);
  TermId Behind(TermId bytes, Polarity polarity);
  enum class Reach : bool { kOneCharacter, kFar };
  TermId Tracker(TermId rest, Polarity polarity, Reach reach);
  // A marker that matches any text, has an id of its own, and disappears after one byte. In a
  // lexeme's guard it records that the lexeme ended in a word character: see ContextualLexer.
  TermId WordMark() { return Optional(Concat(Bytes(alphabet_), kAnyText)); }

  // The texts that start with a match of `term`.
  TermId StartingWith(TermId term);
  // For a term that is not plain. NonEmptyTerms keeps a plain term plain.
  TermId NonEmpty(TermId term) { return And({term, StartingWith(Bytes(alphabet_))}); }
  // The texts that do not go on after a match of `term` at their start.
  TermId NotPast(TermId term) { return Not(StartingWith(Concat(term, Bytes(alphabet_)))); }

  // Replaces the repeat counts above `horizon_bytes` with one canonical value. On texts of up to
  // that size, the result has the same prefixes and matches as `term`. So `.{0,900}` and `.{0,899}`
  // become one term, and share their cached masks.
  TermId Clamp(TermId term, int64_t horizon_bytes);

  // Interns a kMachine term. It must match some text, and its machine must have filled in its
  // properties and fingerprint.
  TermId OfMachine(Term term);
  // Builds a term like `term`, which may belong to another pool, from `parts` of this pool.
  TermId Rebuild(const Term& term, const TermIds& parts);

  // Refines the byte classes so that each lies wholly inside or outside `bytes`.
  void SplitClasses(const ByteSet& bytes);
  const std::vector<ByteSet>& classes() const { return classes_; }

  // The class of `byte`: the bytes that no term so far distinguishes from it.
  const ByteSet& ClassOf(uint8_t byte) const { return classes_[class_of_[byte]]; }
  // Returns one byte of `bytes` from each class that overlaps it.
  absl::InlinedVector<uint8_t, 64> Representatives(const ByteSet& bytes) const;

 private:
  TermId Intern(Term term);
  void Summarize(Term& term) const;
  void Measure(Term& term) const;
  TermId Combine(TermKind kind, const TermIds& parts, TermId neutral, TermId absorbing);
  TermId ClampWithin(TermId term, int64_t horizon_bytes, int depth);

  Budget* budget_;
  ByteSet alphabet_;
  bool is_reading_version_1_ = false;
  StableVector<Term> terms_;
  FingerprintMap<TermId> ids_;
  std::array<TermId, 256> single_bytes_ = {};  // kNoText until asked for.
  std::array<uint8_t, 256> class_of_ = {};
  std::vector<ByteSet> classes_ = {ByteSet::All()};
};

}  // namespace lockstep::grammar
