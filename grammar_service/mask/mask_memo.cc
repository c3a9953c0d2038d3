#include "grammar_service/mask/mask_memo.h"

#include <utility>

namespace lockstep::grammar {
namespace {

// A mask that reads further down is unlikely to be met again.
constexpr int kMaxNodeCount = 32;
constexpr size_t kEntrySizeBytes = 48;

Fingerprint FirstKey(const Reading& reading) {
  return Fingerprinter().Add(reading.lexeme, reading.scanner).Finish();
}

Fingerprint NextKey(const Fingerprint& key, const StackNode& node) {
  return Fingerprinter().Add(key, node.state, node.frame, node.layout).Finish();
}

}  // namespace

const MaskMemo::Entry* MaskMemo::Find(const Reading& reading) const {
  Fingerprint key = FirstKey(reading);
  for (const StackNode* node = reading.stack.get();; node = node->parents[0].get()) {
    key = NextKey(key, *node);
    const auto known = by_reading_.find(key);
    if (known == by_reading_.end()) return nullptr;
    if (known->second != nullptr) return known->second.get();
    if (node->parents.size() != 1) return nullptr;
  }
}

void MaskMemo::Add(const Reading& reading, int64_t lowest_height, Entry entry) {
  const StackNode* node = reading.stack.get();
  absl::InlinedVector<Fingerprint, kMaxNodeCount> keys = {NextKey(FirstKey(reading), *node)};
  while (node->height > lowest_height) {
    if (node->parents.size() != 1 || keys.size() == kMaxNodeCount) return;
    node = node->parents[0].get();
    keys.push_back(NextKey(keys.back(), *node));
  }
  budget_.Allocate(sizeof(entry) + keys.size() * kEntrySizeBytes +
                   std::span(entry.doubtful).size_bytes());
  for (const Fingerprint& key : keys) by_reading_.try_emplace(key);
  by_reading_[keys.back()] = std::make_unique<Entry>(std::move(entry));
}

}  // namespace lockstep::grammar
