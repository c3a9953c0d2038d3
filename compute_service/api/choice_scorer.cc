#include "compute_service/api/choice_scorer.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>
#include <numeric>

namespace lockstep::compute {
namespace {

// Each option is scored by its own engine request, which finds `lead` in the prefix cache.
constexpr size_t kMaxRunningCount = 4;

// One tokenization of one option.
struct Text {
  size_t choice_index = 0;
  std::vector<TokenId> tokens;
  double logprob = 0;
};

std::vector<double> Probabilities(std::span<const Text> texts, size_t choice_count) {
  // Go from the longest text to the shortest, so that the texts that extend a text already have
  // their weights.
  std::vector<size_t> order(texts.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(),
                    [&](size_t i) { return std::pair(texts[i].tokens.size(), -i - 1); });
  const double greatest = std::ranges::max(texts, {}, &Text::logprob).logprob;
  std::vector<double> weights(texts.size());
  for (const size_t i : order) {
    double weight = std::exp(texts[i].logprob - greatest);
    for (size_t other = 0; other < texts.size(); ++other) {
      if (std::ranges::mismatch(texts[i].tokens, texts[other].tokens).in1 ==
          texts[i].tokens.end()) {
        weight -= weights[other];
      }
    }
    weights[i] = std::max(weight, 0.0);
  }
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  std::vector<double> shares(choice_count);
  for (size_t i = 0; i < texts.size(); ++i) shares[texts[i].choice_index] += weights[i];
  for (double& share : shares) share /= total;
  return shares;
}

class Scorer : public std::enable_shared_from_this<Scorer> {
 public:
  using Done = std::function<void(absl::StatusOr<std::vector<double>>)>;

  Scorer(Engine& engine, ChoiceScoring scoring, std::vector<Text> texts, Done done)
      : engine_(engine),
        scoring_(std::move(scoring)),
        texts_(std::move(texts)),
        done_(std::move(done)) {}

  void Continue() {
    std::unique_lock lock(mutex_);
    if (scoring_.stop.stop_requested())
      status_.Update(absl::CancelledError("the request was cancelled"));
    for (; status_.ok() && running_ids_.size() < kMaxRunningCount && next_ < texts_.size();
         ++next_) {
      Request request = {.prompt = scoring_.lead,
                         .max_token_count = 0,
                         .scoring = PromptScoring{static_cast<int>(scoring_.lead.size())},
                         .tenant = scoring_.tenant,
                         .cache_salt = scoring_.cache_salt};
      const std::vector<TokenId>& tokens = texts_[next_].tokens;
      request.prompt.insert(request.prompt.end(), tokens.begin(), tokens.end());
      const absl::StatusOr<RequestId> id =
          engine_.Submit(std::move(request), std::make_shared<One>(shared_from_this(), next_));
      status_ = id.status();
      if (id.ok()) running_ids_[next_] = *id;
    }
    if (!running_ids_.empty() || !done_) return;
    const Done done = std::exchange(done_, nullptr);
    lock.unlock();
    status_.ok() ? done(Probabilities(texts_, scoring_.texts.size())) : done(status_);
  }

 private:
  void Cancel() {
    const std::scoped_lock lock(mutex_);
    for (const auto& [index, id] : running_ids_) engine_.Cancel(id);
  }

  struct One final : Listener {
    One(std::shared_ptr<Scorer> own, size_t own_index) : scorer(std::move(own)), index(own_index) {}

    void OnToken(GeneratedToken) override {}
    void OnFinish(absl::StatusOr<Summary> summary) override {
      std::unique_lock lock(scorer->mutex_);
      scorer->running_ids_.erase(index);
      scorer->status_.Update(summary.status());
      if (summary.ok()) {
        for (const ScoredToken& token : summary->prompt_scores)
          scorer->texts_[index].logprob += token.logprob;
      }
      lock.unlock();
      scorer->Continue();
    }

    const std::shared_ptr<Scorer> scorer;
    const size_t index;
  };

  Engine& engine_;
  const ChoiceScoring scoring_;
  std::mutex mutex_;
  std::vector<Text> texts_;
  Done done_;
  size_t next_ = 0;
  std::map<size_t, RequestId> running_ids_;  // By the text's index.
  absl::Status status_;
  // Declared last, so that it is destroyed before the members that it uses.
  const std::stop_callback<std::function<void()>> on_stop_{scoring_.stop, [this] { Cancel(); }};
};

}  // namespace

void ScoreChoices(const ServedModel& model, ChoiceScoring scoring,
                  std::function<void(absl::StatusOr<std::vector<double>>)> done) {
  std::vector<Text> texts;
  for (size_t index = 0; index < scoring.texts.size(); ++index) {
    const std::string& text = scoring.texts[index];
    std::vector<std::string> spellings;
    if (!scoring.strips_leading_space || !text.starts_with(' ')) spellings.push_back(text);
    if (scoring.strips_leading_space) spellings.push_back(" " + text);
    for (const std::string& spelling : spellings) {
      absl::StatusOr<std::vector<TokenId>> tokens =
          model.prompts().tokenizer().EncodeVerbatim(spelling);
      if (!tokens.ok()) return done(tokens.status());
      const std::span<const TokenId> ends = model.engine().vocabulary()->end_tokens();
      if (!text.empty() || !scoring.scores_end_tokens || ends.empty()) {
        texts.push_back({index, *std::move(tokens)});
        continue;
      }
      for (const TokenId end : ends) texts.emplace_back(Text{index, *tokens}).tokens.push_back(end);
    }
  }
  std::make_shared<Scorer>(model.engine(), std::move(scoring), std::move(texts), std::move(done))
      ->Continue();
}

}  // namespace lockstep::compute
