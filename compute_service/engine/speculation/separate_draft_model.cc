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

  std::optional<int> Prepare(const Question& question) override {
    const Sequence& sequence = *question.sequence;
    const int token_count = question.token_count();
    Reader* reader = token_count > plan_.context_token_count ? nullptr : ReaderOf(sequence);
    if (reader == nullptr) return std::nullopt;
    Update(*reader, question);
    CacheState& cache = reader->cache;
    cache.SetRopeLength(paging_, sequence.token_count() > plan_.short_rope_token_count
                                     ? RopeLength::kLong
                                     : RopeLength::kShort);
    cache.Settle(paging_, sequence.SettledTokens());
    if (cache.Reserve(paging_, {token_count, reader->settled_count, /*is_prompt=*/false}))
      return token_count - cache.computed_count();
    Forget(sequence);
    return std::nullopt;
  }

  PassLoad Start(std::span<Question> questions) override {
    input_.Clear();
    PassLoad load;
    for (Question& question : questions) {
      Reader& reader = readers_.at(question.sequence->id());
      const int first = reader.cache.computed_count();
      const int left_count = static_cast<int>(reader.tokens.size()) - first;
      const int count = std::min(left_count, plan_.prefill_chunk_token_count - load.row_count);
      if (count == 0) continue;
      reader.cache.PrepareRun(paging_, count, reader.settled_count);
      reader.cache.Commit(count);
      load.AddRun(first, count);
      if (count == left_count) question.row = load.row_count - 1;
      input_.items.push_back(
          {&reader.cache.tables(), first, count, question.row ? count - 1 : count});
      // The served model may have more rows of padding, and a prompt may use them.
      for (const TokenId token : std::span(reader.tokens).subspan(first, count))
        input_.tokens.push_back(token < runner_->logit_count() ? token : 0);
    }
    runner_->StartPass(input_, Rounding::kToPrecision);
    // The sliding windows have pages for only one chunk at a time.
    for (const Question& question : questions)
      readers_.at(question.sequence->id())
          .cache.Settle(paging_, question.sequence->SettledTokens());
    return load;
  }

  Runner& runner() override { return *runner_; }

  void Forget(const Sequence& sequence) override {
    if (auto node = readers_.extract(sequence.id())) node.mapped().cache.Release(paging_);
  }

 private:
  // How far the draft model has read one sequence.
  struct Reader {
    CacheState cache;
    std::vector<TokenId> tokens;  // Those of the last question.
    int settled_count = 0;        // This many of them can never change.
  };

  // Null if too many sequences are being read.
  Reader* ReaderOf(const Sequence& sequence) {
    if (const auto found = readers_.find(sequence.id()); found != readers_.end())
      return &found->second;
    if (std::ssize(readers_) == plan_.max_batch_count) return nullptr;
    const auto prompt =
        sequence.tokens().first(sequence.token_count() - sequence.generated_count());
    Reader reader = {CacheState(sequence.cache().tables().salt, prompt, *vocabulary_)};
    return &readers_.emplace(sequence.id(), std::move(reader)).first->second;
  }

  // Takes the question's tokens, and rolls the cache back to where they differ from the last ones.
  static void Update(Reader& reader, const Question& question) {
    const int count = question.token_count();
    reader.tokens.resize(count, -1);
    for (int position = reader.settled_count; position < count; ++position) {
      const TokenId token = question.TokenAt(position);
      if (std::exchange(reader.tokens[position], token) != token) reader.cache.Rollback(position);
    }
    reader.cache.Rollback(count - 1);
    reader.settled_count = static_cast<int>(question.sequence->SettledTokens().size());
  }

  const std::unique_ptr<Runner> runner_;
  const Plan plan_;
  const std::shared_ptr<const Vocabulary> vocabulary_;
  Paging paging_;
  std::map<RequestId, Reader> readers_;
  PassInput input_;
};

}  // namespace

std::unique_ptr<DraftModel> MakeSeparateDraftModel(std::unique_ptr<Runner> runner, const Plan& plan,
                                                   std::shared_ptr<const Vocabulary> vocabulary) {
  return std::make_unique<SeparateDraftModel>(std::move(runner), plan, std::move(vocabulary));
}

}  // namespace lockstep::compute
