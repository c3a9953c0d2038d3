// Defines and interns the schema frames of one automaton, so equal frames have one id. A frame is
// the state of the innermost open array or object: see frames.h. Not thread-safe.

#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "grammar_service/parser/stack.h"
#include "grammar_service/regex/fingerprint_map.h"
#include "grammar_service/regex/stable_vector.h"
#include "grammar_service/schema/uniqueness.h"

namespace lockstep::grammar {

// What the frame expects next.
enum class Phase : uint8_t {
  kLeadingSpace,  // Or the value.
  kFirstMember,   // Or the closing mark.
  kKey,
  kColon,
  kValue,
  kComma,  // Or the closing mark.
  kTrailingSpace,
  kNothing,  // The text or the container is over.
};

struct Frame {
  Phase phase;
  // The shapes that the container can still have, each with its progress.
  std::vector<Progress> live;
  ContainerHistory history;

  // Worked out on first use.
  std::optional<LexerState> lexemes;
  bool needs_text = false;
};

class FrameStore {
 public:
  explicit FrameStore(Budget& budget) : budget_(budget) {}

  // The reference lasts as long as the frame.
  Frame& operator[](FrameId id) { return frames_[id]; }
  FrameId Intern(Frame frame);

  // What is made during a trial is dropped at its end.
  void BeginTrial() { trial_ = frames_.size(); }
  void EndTrial();
  bool in_trial() const { return trial_.has_value(); }

 private:
  Budget& budget_;
  StableVector<Frame> frames_;
  FingerprintMap<FrameId> ids_;
  std::optional<size_t> trial_;  // The number of frames before it.
};

}  // namespace lockstep::grammar
