#include "grammar_service/mask/mask_memo.h"

#include <utility>

namespace lockstep::grammar {
namespace {

// A mask that depends on more stack nodes than this is unlikely to be needed again.
constexpr int kMaxNodeCount = 32;
constexpr size_t kEntrySizeBytes = 48;

Fingerprint FirstKey(const ParserConfig& config) {
  return Fingerprinter().Add(config.lexeme, config.scanner).Finish();
}

Fingerprint NextKey(const Fingerprint& key, const StackNode& node) {
  return Fingerprinter().Add(key, node.state, node.frame, node.layout).Finish();
}

}  // namespace

const MaskMemo::Entry* MaskMemo::Find(const ParserConfig& config) const {
  Fingerprint key = FirstKey(config);
  for (const StackNode* node = config.stack.get();; node = node->parents[0].get()) {
    key = NextKey(key, *node);
    const auto known = by_config_.find(key);
    if (known == by_config_.end()) return nullptr;
    if (known->second != nullptr) return known->second.get();
    if (node->parents.size() != 1) return nullptr;
  }
}

void MaskMemo::Add(const ParserConfig& config, int64_t lowest_height, Entry entry) {
  const StackNode* node = config.stack.get();
  absl::InlinedVector<Fingerprint, kMaxNodeCount> keys = {NextKey(FirstKey(config), *node)};
  while (node->height > lowest_height) {
    if (node->parents.size() != 1 || keys.size() == kMaxNodeCount) return;
    node = node->parents[0].get();
    keys.push_back(NextKey(keys.back(), *node));
  }
  budget_.Allocate(sizeof(entry) + keys.size() * kEntrySizeBytes +
                   std::span(entry.unverified).size_bytes());
  for (const Fingerprint& key : keys) by_config_.try_emplace(key);
  by_config_[keys.back()] = std::make_unique<Entry>(std::move(entry));
}

}  // namespace lockstep::grammar
