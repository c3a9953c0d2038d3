#include "grammar_service/mask/mask_memo.h"

#include <utility>

namespace lockstep::grammar {
namespace {

// A mask that reads further down is unlikely to be met again.
constexpr int kMaxNodeCount = 32;
constexpr size_t kEntrySizeBytes = 64;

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
    if (known->second.mask != nullptr) return &known->second;
    if (node->parents.size() != 1) return nullptr;
  }
}

std::shared_ptr<const TokenMask> MaskMemo::FindInterned(const Fingerprint& parts) const {
  const auto known = by_content_.find(parts);
  return known == by_content_.end() ? nullptr : known->second;
}

std::shared_ptr<const TokenMask> MaskMemo::Intern(TokenMask mask) {
  return Intern(Fingerprint::Of(std::as_bytes(mask.words())), [&] { return std::move(mask); });
}

std::shared_ptr<const TokenMask> MaskMemo::Intern(const Fingerprint& parts,
                                                  absl::FunctionRef<TokenMask()> make) {
  if (auto known = FindInterned(parts)) return known;
  auto shared = std::make_shared<const TokenMask>(make());
  if (Reserve(2 * kEntrySizeBytes + shared->words().size_bytes())) by_content_[parts] = shared;
  return shared;
}

void MaskMemo::Add(const Reading& reading, int64_t lowest_height, Entry entry) {
  if (by_content_.empty()) return;  // The mask was not kept, so its bytes are not counted.
  const StackNode* node = reading.stack.get();
  absl::InlinedVector<Fingerprint, kMaxNodeCount> keys = {NextKey(FirstKey(reading), *node)};
  while (node->height > lowest_height) {
    if (node->parents.size() != 1 || keys.size() == kMaxNodeCount) return;
    node = node->parents[0].get();
    keys.push_back(NextKey(keys.back(), *node));
  }
  if (!Reserve(keys.size() * kEntrySizeBytes + std::span(entry.doubtful).size_bytes())) return;
  for (const Fingerprint& key : keys) by_reading_.try_emplace(key);
  by_reading_[keys.back()] = std::move(entry);
}

bool MaskMemo::Reserve(size_t size_bytes) {
  size_bytes_ += size_bytes;
  if (size_bytes_ <= max_size_bytes_) return true;
  Clear();
  return false;
}

}  // namespace lockstep::grammar
