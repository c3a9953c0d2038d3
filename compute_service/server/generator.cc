#include "compute_service/server/generator.h"

#include <chrono>
#include <mutex>
#include <optional>
#include <stop_token>
#include <utility>

#include "common/rpc/grammar_wire.h"
#include "compute_service/server/receipt.h"

namespace lockstep::compute {
namespace {

// A long prompt leaves threads for the others.
constexpr int kPreparingThreadCount = 4;

// As many requests may be in preparation as may wait in the engine's queue.
int MaxRequestCount(const Plan& plan) { return plan.max_batch_count + 2 * plan.max_waiting_count; }

v1::FinishReason ToProto(FinishReason reason) {
  switch (reason) {
    case FinishReason::kStop:
      return v1::FINISH_REASON_STOP;
    case FinishReason::kLength:
      return v1::FINISH_REASON_LENGTH;
    case FinishReason::kForcedEnd:
      return v1::FINISH_REASON_FORCED_END;
  }
  return v1::FINISH_REASON_UNSPECIFIED;
}

void AddSummary(const Summary& summary, v1::Summary& message) {
  message.set_finish_reason(ToProto(summary.finish_reason));
  message.set_digest(summary.digest);
  message.set_max_tokens(summary.max_token_count);
  message.mutable_usage()->set_prompt_token_count(summary.prompt_token_count);
  message.mutable_usage()->set_generated_token_count(summary.generated_token_count);
  message.mutable_usage()->set_reasoning_token_count(summary.reasoning_token_count);
  message.mutable_usage()->set_forced_token_count(summary.forced_token_count);
  message.mutable_times()->set_queue_seconds(summary.queue_seconds);
  message.mutable_times()->set_prefill_seconds(summary.prefill_seconds);
  message.mutable_times()->set_decode_seconds(summary.decode_seconds);
  if (const Fallbacks& fallbacks = summary.fallbacks;
      fallbacks.margin_count + fallbacks.overflow_count > 0) {
    message.mutable_fallbacks()->set_margin_count(fallbacks.margin_count);
    message.mutable_fallbacks()->set_overflow_count(fallbacks.overflow_count);
    message.mutable_fallbacks()->set_seconds(fallbacks.seconds);
  }
}

}  // namespace

void Append(const GeneratedToken& token, v1::Output& output) {
  output.mutable_text()->append(token.text);
  output.mutable_reasoning()->append(token.reasoning);
  output.add_token_ids(token.id);
  if (!token.logprob) return;
  v1::StepLogprobs& step = *output.add_logprobs();
  step.set_logprob(*token.logprob);
  for (const TokenLogprob& best : token.top_logprobs) {
    v1::TokenLogprob& entry = *step.add_top();
    entry.set_token_id(best.id);
    entry.set_logprob(best.logprob);
  }
}

// One request. Until the engine has it, a cancel ends it at once; from then on only the engine
// does.
class Generator::Job final : public Listener, public std::enable_shared_from_this<Job> {
 public:
  Job(Generator& generator, Gate::Ticket ticket, std::shared_ptr<Recipient> recipient)
      : generator_(generator), ticket_(std::move(ticket)), recipient_(std::move(recipient)) {}

  void Prepare(const v1::Generation& generation) {
    if (HasEnded()) return;
    absl::StatusOr<Request> request = generator_.model_.Translate(generation);
    if (!request.ok()) return OnFinish(request.status());
    request_ = *std::move(request);
    prompt_token_count_ = static_cast<int>(request_.prompt.size());
    summary_ = generator_.model_.StartSummary();
    summary_.set_seed(request_.sampling.seed);
    if (generation.receipt()) receipted_ = generation;
    if (!generation.has_constraint()) return Submit();

    const GrammarClient::Extras extras = {.sentence_sizes = !request_.stop_strings.empty(),
                                          .ending = request_.may_force_end};
    generator_.grammar_client_.Open(
        generation.constraint(), extras, opening_.get_token(),
        [self = shared_from_this()](absl::StatusOr<GrammarClient::OpenedSession> session) {
          if (!session.ok()) return self->OnFinish(At("constraint", session.status()));
          self->request_.masks = std::move(session->masks);
          for (const std::string& keyword : session->left_out) self->summary_.add_left_out(keyword);
          self->Submit();
        });
  }

  void Cancel() {
    std::unique_lock lock(mutex_);
    if (!id_) {
      End(std::move(lock), absl::CancelledError("the request was cancelled"));
      opening_.request_stop();
      return;
    }
    lock.unlock();
    generator_.model_.engine().Cancel(*id_);
  }

  void OnToken(GeneratedToken token) override {
    if (last_token_time_) {
      generator_.series_.CountLaterToken(SecondsSince(*last_token_time_));
    } else {
      generator_.series_.CountFirstToken(prompt_token_count_, SecondsSince(arrival_time_));
    }
    last_token_time_ = std::chrono::steady_clock::now();
    if (receipted_) Append(token, output_);
    recipient_->OnToken(token);
  }

  void OnFinish(absl::StatusOr<Summary> summary) override {
    End(std::unique_lock(mutex_), summary);
  }

 private:
  bool HasEnded() {
    const std::scoped_lock lock(mutex_);
    return recipient_ == nullptr;
  }

  void Submit() {
    std::unique_lock lock(mutex_);
    if (recipient_ == nullptr) return;
    const absl::StatusOr<RequestId> id =
        generator_.model_.engine().Submit(std::move(request_), shared_from_this());
    if (!id.ok()) return End(std::move(lock), id.status());
    id_ = *id;
  }

  // The first call wins.
  void End(std::unique_lock<std::mutex> lock, const absl::StatusOr<Summary>& summary) {
    const std::shared_ptr<Recipient> recipient = std::exchange(recipient_, nullptr);
    lock.unlock();
    if (recipient == nullptr) return;
    if (!summary.ok()) {
      generator_.series_.CountFailure(summary.status());
      return recipient->OnFinish(summary.status());
    }
    generator_.series_.CountSuccess(*summary, SecondsSince(arrival_time_));
    AddSummary(*summary, summary_);
    if (receipted_) summary_.set_receipt(WriteJson(MakeReceipt(*receipted_, output_, summary_)));
    recipient->OnFinish(std::move(summary_));
  }

  Generator& generator_;
  const Gate::Ticket ticket_;
  const std::chrono::steady_clock::time_point arrival_time_ = std::chrono::steady_clock::now();

  std::stop_source opening_;

  // Passed from each stage to the next.
  Request request_;
  v1::Summary summary_;
  std::optional<v1::Generation> receipted_;  // With `output_`, if a receipt is wanted.
  v1::Output output_;
  int prompt_token_count_ = 0;
  std::optional<std::chrono::steady_clock::time_point> last_token_time_;

  std::mutex mutex_;
  std::shared_ptr<Recipient> recipient_;  // Null once the request has ended.
  std::optional<RequestId> id_;
};

Generator::Generator(ServedModel model, GrammarPeer grammar_peer, double grammar_timeout_seconds,
                     const Series& series)
    : series_(series),
      gate_(MaxRequestCount(model.engine().plan()), "requests", "--max-queue"),
      pool_(kPreparingThreadCount),
      model_(std::move(model)),
      grammar_client_(std::move(grammar_peer), model_.engine().vocabulary(),
                      grammar_timeout_seconds, pool_) {}

Generator::~Generator() { pool_.Stop(); }

Generator::Cancel Generator::Generate(const v1::Generation& generation,
                                      std::shared_ptr<Recipient> recipient) {
  const absl::StatusOr<Gate::Ticket> ticket = gate_.Enter();
  const auto job = std::make_shared<Job>(*this, ticket.value_or(nullptr), std::move(recipient));
  if (ticket.ok()) {
    pool_.Post([job, generation] { job->Prepare(generation); });
  } else {
    job->OnFinish(ticket.status());
  }
  return [job] { job->Cancel(); };
}

void Generator::Tokenize(const v1::TokenizeRequest& request, const OnTokenized& done) {
  const absl::StatusOr<Gate::Ticket> ticket = gate_.Enter();
  if (!ticket.ok()) return done(ticket.status());
  const auto tokenize = [this, &request]() -> absl::StatusOr<v1::TokenizeResponse> {
    RETURN_IF_ERROR(CheckFieldsAreKnown(request));
    ASSIGN_OR_RETURN(const std::vector<TokenId> tokens,
                     model_.prompts().Encode(request.prompt(), request.shown_json_schema()));
    v1::TokenizeResponse response;
    response.mutable_token_ids()->Add(tokens.begin(), tokens.end());
    response.set_fingerprint(model_.fingerprint());
    return response;
  };
  pool_.Post([ticket, tokenize, done] { done(tokenize()); });
}

}  // namespace lockstep::compute
