// Regular terms over bytes, closed under intersection and complement. Equal terms share one id.
// Not thread-safe, except that a pool which no longer grows may be read by many.

#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "grammar_service/regex/budget.h"
#include "grammar_service/regex/byte_set.h"
#include "grammar_service/regex/fingerprint.h"

namespace lockstep::grammar {

using TermId = int32_t;
using TermIds = absl::InlinedVector<TermId, 4>;

// The same in every pool.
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
  kAhead,   // No text, where all that follows is in parts[0].
  kBehind,  // No text, where the byte before is in parts[0].
  // No text, where the text so far ends in a match of a lookbehind. parts[0] is what that text has
  // left of "any text, then the lookbehind", so it holds where parts[0] is nullable.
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

  bool nullable = false;       // Matches where the text ends. Meaningless if `starts_behind`.
  bool may_skip = false;       // Might match without taking a byte.
  bool has_look = false;       // Holds a kAhead, a kBehind or a kTracker.
  bool has_tracker = false;    // Holds a kTracker, be it in an operand of kAnd or kNot.
  bool looks_far = false;      // One of those asks about more than the last character.
  bool starts_behind = false;  // Might look behind before it takes a byte.
  bool is_literal = true;      // Made of single bytes, without a repeat: it has few texts.
  bool is_plain = true;        // Has no look, kAnd or kNot, so only kNoText is empty.

  uint32_t shape_hash = 0;    // A hash of the term without its counts.
  int64_t min_count = 0;      // kRepeat.
  int64_t max_count = 0;      // kRepeat.
  int64_t largest_count = 0;  // The largest finite bound of any repeat inside.
  // In characters of UTF-8, up to kLongest. No text is shorter, and a plain term has one so short.
  int32_t min_length = 0;
  int32_t max_rest_length = 0;  // If plain: no derivative has a greater min_length.
  Machine* machine = nullptr;   // kMachine.
  int64_t machine_state = 0;    // kMachine.
  TermIds parts;
  ByteSet first;  // Holds every byte that a match can start with; for kBytes no other.
  Fingerprint fingerprint;
};

class TermPool {
 public:
  // Bytes outside `alphabet` never match. Memory is charged to `budget`, which must last for as
  // long as the pool grows.
  explicit TermPool(Budget& budget, const ByteSet& alphabet = ByteSet::All());

  // The reference lasts as long as the pool.
  const Term& operator[](TermId id) const { return terms_[id]; }

  size_t size() const { return terms_.size(); }
  const ByteSet& alphabet() const { return alphabet_; }

  // Set for the receipts of reading version 1, which must meet the masks that they met then. That
  // version refused more, and its derivatives lost the texts of a group such as `(a+b?)` where any
  // text may follow it. A pool that imports terms takes this over.
  bool is_reading_version_1() const { return is_reading_version_1_; }
  void set_is_reading_version_1(bool is_first) { is_reading_version_1_ = is_first; }

  TermId Bytes(ByteSet bytes);
  TermId Literal(std::string_view text);
  // Any one of the texts, as a trie.
  TermId Literals(std::vector<std::string> texts);
  // A trie from Literals, or kNoText, with one more text.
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
  // Any text, as a term that no other equals and whose derivatives are all kAnyText. As a part of a
  // guard it says that a word character came last: see Scanners.
  TermId WordMark() { return Optional(Concat(Bytes(alphabet_), kAnyText)); }

  // The texts that start with a match of `term`.
  TermId StartingWith(TermId term);

  // A term that no text of up to `horizon_bytes` can tell from `term`, as a prefix or as a match,
  // with the counts beyond that reach made alike.
  TermId Clamp(TermId term, int64_t horizon_bytes);

  // `term` is a kMachine with a text, summarized and fingerprinted by its machine.
  TermId OfMachine(Term term);
  // A term like `term`, which may be another pool's, over `parts` of this one.
  TermId Rebuild(const Term& term, const TermIds& parts);

  // Makes the classes tell `bytes` from all others.
  void SplitClasses(const ByteSet& bytes);
  const std::vector<ByteSet>& classes() const { return classes_; }

  // The bytes that no term so far tells from `byte`.
  const ByteSet& ClassOf(uint8_t byte) const { return classes_[class_of_[byte]]; }
  // One byte of each class that meets `bytes`.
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
  std::deque<Term> terms_;
  absl::flat_hash_map<Fingerprint, TermId> ids_;
  std::array<TermId, 256> single_bytes_ = {};  // kNoText until asked for.
  std::array<uint8_t, 256> class_of_ = {};
  std::vector<ByteSet> classes_ = {ByteSet::All()};
};

}  // namespace lockstep::grammar
