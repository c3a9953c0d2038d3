// A smaller model as the draft model. It has a KV cache and a prefix cache of its own, and reads a
// sequence only when it is asked about it. So a request that gains nothing from it costs nothing,
// not even a prefill.

#include <algorithm>
#include <map>

#include "compute_service/engine/speculation/draft_model.h"

namespace lockstep::compute {
namespace {

class SeparateDraftModel final : public DraftModel {
 public:
  SeparateDraftModel(std::unique_ptr<Runner> runner, const Plan& plan,
                     std::shared_ptr<const Vocabulary> vocabulary)
      : runner_(std::move(runner)),
        plan_(plan),
        vocabulary_(std::move(vocabulary)),
        paging_(plan.kv, plan.prefix_page_count) {}

  std::optional<int> Prepare(const Prefix& prefix) override {
    const Sequence& sequence = *prefix.sequence;
    const int token_count = prefix.token_count();
    CachedSequence* cached =
        token_count > plan_.context_token_count ? nullptr : FindOrAdd(sequence);
    if (cached == nullptr) return std::nullopt;
    Update(*cached, prefix);
    CacheState& cache = cached->cache;
    cache.SetRopeLength(paging_, sequence.token_count() > plan_.short_rope_token_count
                                     ? RopeLength::kLong
                                     : RopeLength::kShort);
    cache.Settle(paging_, sequence.SettledTokens());
    if (cache.Reserve(paging_, {token_count, cached->settled_count, /*is_prompt=*/false}))
      return token_count - cache.computed_count();
    Forget(sequence);
    return std::nullopt;
  }

  PassLoad Start(std::span<Prefix> prefixes) override {
    input_.Clear();
    PassLoad load;
    for (Prefix& prefix : prefixes) {
      CachedSequence& cached = sequences_.at(prefix.sequence->id());
      const int first = cached.cache.computed_count();
      const int left_count = static_cast<int>(cached.tokens.size()) - first;
      const int count = std::min(left_count, plan_.prefill_chunk_token_count - load.row_count);
      if (count == 0) continue;
      cached.cache.PrepareRun(paging_, count, cached.settled_count);
      cached.cache.Commit(count);
      load.AddRun(first, count);
      if (count == left_count) prefix.row = load.row_count - 1;
      input_.items.push_back(
          {&cached.cache.tables(), first, count, prefix.row ? count - 1 : count});
      // The served model may have more rows of padding, and a prompt may use them.
      for (const TokenId token : std::span(cached.tokens).subspan(first, count))
        input_.tokens.push_back(token < runner_->logit_count() ? token : 0);
    }
    runner_->StartPass(input_, Rounding::kToPrecision);
    // The sliding windows have pages for only one chunk at a time.
    for (const Prefix& prefix : prefixes)
      sequences_.at(prefix.sequence->id()).cache.Settle(paging_, prefix.sequence->SettledTokens());
    return load;
  }

  Runner& runner() override { return *runner_; }

  void Forget(const Sequence& sequence) override {
    if (auto node = sequences_.extract(sequence.id())) node.mapped().cache.Release(paging_);
  }

 private:
  // How far the draft model has read one sequence.
  struct CachedSequence {
    CacheState cache;
    std::vector<TokenId> tokens;  // Those of the last prefix.
    int settled_count = 0;        // This many of them can never change.
  };

  // Null if too many sequences are being read.
  CachedSequence* FindOrAdd(const Sequence& sequence) {
    if (const auto found = sequences_.find(sequence.id()); found != sequences_.end())
      return &found->second;
    if (std::ssize(sequences_) == plan_.max_batch_count) return nullptr;
    const auto prompt =
        sequence.tokens().first(sequence.token_count() - sequence.generated_count());
    CachedSequence cached = {CacheState(sequence.cache().tables().salt, prompt, *vocabulary_)};
    return &sequences_.emplace(sequence.id(), std::move(cached)).first->second;
  }

  // Takes the prefix's tokens, and rolls the cache back to where they differ from the last ones.
  static void Update(CachedSequence& cached, const Prefix& prefix) {
    const int count = prefix.token_count();
    cached.tokens.resize(count, -1);
    for (int position = cached.settled_count; position < count; ++position) {
      const TokenId token = prefix.TokenAt(position);
      if (std::exchange(cached.tokens[position], token) != token) cached.cache.Rollback(position);
    }
    cached.cache.Rollback(count - 1);
    cached.settled_count = static_cast<int>(prefix.sequence->SettledTokens().size());
  }

  const std::unique_ptr<Runner> runner_;
  const Plan plan_;
  const std::shared_ptr<const Vocabulary> vocabulary_;
  Paging paging_;
  std::map<RequestId, CachedSequence> sequences_;
  PassInput input_;
};

}  // namespace

std::unique_ptr<DraftModel> MakeSeparateDraftModel(std::unique_ptr<Runner> runner, const Plan& plan,
                                                   std::shared_ptr<const Vocabulary> vocabulary) {
  return std::make_unique<SeparateDraftModel>(std::move(runner), plan, std::move(vocabulary));
}

}  // namespace lockstep::compute
