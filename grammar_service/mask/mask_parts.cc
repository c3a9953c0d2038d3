#include "grammar_service/mask/mask_parts.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "grammar_service/mask/mask_union.h"

namespace lockstep::grammar {

void MaskParts::AddExcept(MaskParts other, std::vector<TokenId> lost, int token_count) {
  cached_work += other.cached_work;
  unverified.insert(unverified.end(), other.unverified.begin(), other.unverified.end());
  const auto loses_some = [&](const auto& group) {
    return !group->dense ||
           std::ranges::any_of(lost, [&](TokenId token) { return group->dense->Allows(token); });
  };
  if (std::ranges::any_of(other.groups, loses_some)) {
    auto rest = std::make_shared<LexemeTokens::Staying>();
    rest->dense = other.Join(token_count);
    for (const TokenId token : lost) rest->dense->Forbid(token);
    rest->fingerprint = Fingerprinter()
                            .Add(other.Identify(), Fingerprint::Of(std::as_bytes(std::span(lost))))
                            .Finish();
    return groups.push_back(std::move(rest));
  }
  groups.insert(groups.end(), other.groups.begin(), other.groups.end());
  absl::flat_hash_set<TokenId> is_lost(lost.begin(), lost.end());
  for (const TokenId token : other.tokens) {
    if (!is_lost.contains(token)) tokens.push_back(token);
  }
}

Fingerprint MaskParts::Identify() const {
  Fingerprinter fingerprinter;
  for (const auto& group : groups) fingerprinter.Add(group->dense.has_value(), group->fingerprint);
  return fingerprinter.Add(Fingerprint::Of(std::as_bytes(std::span(tokens)))).Finish();
}

TokenMask MaskParts::Join(int token_count) const {
  std::optional<TokenMask> mask;
  for (const auto& group : groups) {
    if (group->dense && mask) AllowAll(*group->dense, *mask);
    if (group->dense && !mask) mask = group->dense;
  }
  if (!mask) mask.emplace(token_count);
  for (const auto& group : groups) {
    for (const TokenId token : group->sparse) mask->Allow(token);
  }
  for (const TokenId token : tokens) mask->Allow(token);
  return *std::move(mask);
}

}  // namespace lockstep::grammar
