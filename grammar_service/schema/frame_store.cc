#include "grammar_service/schema/frame_store.h"

#include <utility>

#include "absl/container/flat_hash_set.h"

namespace lockstep::grammar {
namespace {

Fingerprint FingerprintOf(const Progress& progress) {
  Fingerprinter fingerprinter;
  progress.AddTo(fingerprinter);
  return fingerprinter.Finish();
}

}  // namespace

FrameId FrameStore::Intern(Frame frame) {
  const ContainerHistory& history = frame.history;
  Fingerprinter fingerprinter;
  const auto& [seen, containers] = history.exclusions;
  fingerprinter.Add(frame.phase, seen, containers[0], containers[1], history.is_recorded,
                    history.lacks_member, history.lacks_record, history.is_approximate);
  if (history.is_recorded) fingerprinter.Add(history.members, history.key);
  if (frame.live.size() == 1) {
    frame.live[0].AddTo(fingerprinter);
  } else {
    absl::flat_hash_set<Fingerprint> met;
    std::erase_if(frame.live, [&](const Progress& progress) {
      const auto [fingerprint, is_new] = met.insert(FingerprintOf(progress));
      if (is_new) fingerprinter.Add(*fingerprint);
      return !is_new;
    });
  }
  budget_.Spend(5 + 3 * frame.live.size());
  const Fingerprint key = fingerprinter.Finish();
  if (const auto known = ids_.find(key); known != ids_.end()) return known->second;
  const auto id = static_cast<FrameId>(frames_.size());
  if (!in_trial()) {
    size_t size_bytes = sizeof(Frame) + 3 * sizeof(key);
    for (const Progress& one : frame.live) size_bytes += sizeof(one) + 8 * one.passed.size();
    budget_.Allocate(size_bytes);
    ids_[key] = id;
  }
  frames_.emplace_back(std::move(frame));
  return id;
}

void FrameStore::EndTrial() {
  frames_.Truncate(*trial_);
  trial_.reset();
}

}  // namespace lockstep::grammar
