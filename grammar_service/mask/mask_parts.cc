#include "grammar_service/mask/mask_parts.h"

#include <algorithm>
#include <bitset>
#include <optional>
#include <utility>

#include "grammar_service/mask/mask_union.h"

namespace lockstep::grammar {

void MaskParts::AddExcept(MaskParts other, std::vector<TokenId> lost, int token_count) {
  cached_work += other.cached_work;
  unverified.insert(unverified.end(), other.unverified.begin(), other.unverified.end());
  const auto loses_some = [&](const auto& group) {
    return group->dense &&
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
  for (const auto& group : other.groups) {
    if (group->dense) groups.push_back(group);
    other.tokens.insert(other.tokens.end(), group->sparse.begin(), group->sparse.end());
  }
  // Nearly every token that is not lost misses this filter.
  std::bitset<4096> may_be_lost;
  for (const TokenId token : lost) may_be_lost.set(token % may_be_lost.size());
  std::ranges::sort(lost);
  for (const TokenId token : other.tokens) {
    if (!may_be_lost[token % may_be_lost.size()] || !std::ranges::binary_search(lost, token))
      tokens.push_back(token);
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
