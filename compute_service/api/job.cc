#include "compute_service/api/job.h"

#include <utility>

#include "common/program/logs.h"
#include "common/rpc/grammar_wire.h"
#include "compute_service/api/choice_scorer.h"
#include "compute_service/api/receipt.h"
#include "compute_service/api/reply.h"

namespace lockstep::compute {

// One of the request's `n` samples. Only one thread at a time uses it, so it needs no lock.
class Job::Sample final : public Listener, public std::enable_shared_from_this<Sample> {
 public:
  Sample(std::shared_ptr<Job> job, const Request& request)
      : summary(job->context_.model.StartSummary()),
        job_(std::move(job)),
        prompt_token_count_(static_cast<int>(request.prompt.size())) {
    summary.set_request_id(job_->id_);
    summary.set_date(job_->resolved_.date);
    summary.set_seed(request.sampling.seed);
    summary.set_sample_index(request.sampling.sample_index);
  }

  void OnToken(GeneratedToken token) override {
    const ServerMetrics& metrics = job_->context_.metrics;
    if (last_token_time_) {
      metrics.CountLaterToken(SecondsSince(*last_token_time_));
    } else {
      metrics.CountFirstToken(prompt_token_count_, SecondsSince(job_->arrival_time_));
    }
    last_token_time_ = Clock::now();
    v1::Output part = OutputOf(token);
    if (parser) SetParts(parser->Read(token.id, token.text), part);
    Deliver(part);
  }

  void OnFinish(absl::StatusOr<Summary> result) override {
    if (!result.ok()) return job_->Fail(result.status());
    engine_summary = *std::move(result);
    AddSummary(engine_summary, summary);
    if (job_->generation_.has_prompt_logprobs()) {
      const std::vector<TokenId>& prompt = job_->resolved_.request.prompt;
      summary.mutable_prompt_token_ids()->Add(prompt.begin(), prompt.end());
    }
    v1::Output rest;
    if (parser) rest.set_text(parser->TakeRest());
    if (!rest.text().empty()) Deliver(rest);
    if (!job_->generation_.choice_probabilities()) return Succeed();
    job_->context_.pool.Post([self = shared_from_this()] { self->ScoreChoices(); });
  }

  v1::Summary summary;
  Summary engine_summary;
  std::unique_ptr<ToolCallParser> parser;  // Set if the request has tools.
  // The version of the rules by which its constraint was interpreted, if it has a constraint.
  int reading_version = 0;
  v1::Output output;  // Accumulated only for a receipt or choice probabilities.

 private:
  // This is called on the engine's thread. A receipt holds the whole prompt and output, so writing
  // it there would hold up every other request.
  void Succeed() {
    if (!job_->generation_.receipt()) return job_->Succeed(*this);
    job_->context_.pool.Post([self = shared_from_this()] {
      self->WriteReceipt();
      self->job_->Succeed(*self);
    });
  }

  void WriteReceipt() {
    json::object receipt =
        MakeReceipt(job_->generation_, {job_->resolved_, reading_version}, output, summary);
    if (parser && parser->is_in_call() && engine_summary.finish_reason == FinishReason::kLength) {
      receipt["unfinished_call"] = true;
    }
    summary.set_receipt(WriteJson(receipt));
  }

  void Deliver(const v1::Output& part) {
    if (job_->generation_.receipt() || job_->generation_.choice_probabilities())
      Append(part, output);
    job_->Deliver(static_cast<int>(summary.sample_index()), part);
  }

  void ScoreChoices() {
    const auto& texts = job_->generation_.constraint().choice().texts();
    const ResolvedRequest& resolved = job_->resolved_;
    ChoiceScoring scoring = {resolved.request.prompt,
                             {texts.begin(), texts.end()},
                             resolved.request.strips_leading_space,
                             resolved.scores_end_tokens,
                             job_->tenant_,
                             job_->generation_.cache_salt(),
                             job_->stop_.get_token()};
    const auto thinking = output.token_ids().begin();
    scoring.lead.insert(scoring.lead.end(), thinking,
                        thinking + engine_summary.reasoning_token_count);
    compute::ScoreChoices(
        job_->context_.model, std::move(scoring),
        [self = shared_from_this()](const absl::StatusOr<std::vector<double>>& shares) {
          if (!shares.ok()) return self->job_->Fail(At("choice_probabilities", shares.status()));
          self->summary.mutable_choice_probabilities()->Add(shares->begin(), shares->end());
          self->Succeed();
        });
  }

  const std::shared_ptr<Job> job_;
  const int prompt_token_count_;
  std::optional<Clock::time_point> last_token_time_;
};

void Job::Start(Permits permits, std::optional<ResolvedRequest> resolved) {
  permits_ = std::move(permits);
  unfinished_count_ = SampleCountOf(generation_);
  context_.pool.Post([self = shared_from_this(), resolved = std::move(resolved)] {
    if (const absl::Status status = self->Prepare(resolved); !status.ok()) self->Fail(status);
  });
}

absl::Status Job::Prepare(std::optional<ResolvedRequest> resolved) {
  if (stop_.stop_requested()) return absl::OkStatus();
  if (const int count = generation_.constraint().choice().texts_size();
      generation_.choice_probabilities() && (count == 0 || count > kMaxScoredChoiceCount)) {
    return InvalidArgument("choice_probabilities needs a choice of 1 to {} texts, but there are {}",
                           kMaxScoredChoiceCount, count);
  }
  if (!resolved) {
    ASSIGN_OR_RETURN(resolved, Resolve(context_.model, generation_, context_.model.Defaults()));
  }
  Request request = resolved->request;
  request.tenant = tenant_;
  {
    const std::scoped_lock lock(mutex_);
    resolved_ = *std::move(resolved);
    if (sink_ != nullptr) sink_->OnPrompt(static_cast<int>(request.prompt.size()));
  }
  for (int i = 0; i < SampleCountOf(generation_); ++i, ++request.sampling.sample_index) {
    const auto sample = std::make_shared<Sample>(shared_from_this(), request);
    resolved_.constraint ? Open(sample, request) : Submit(sample, request);
  }
  return absl::OkStatus();
}

void Job::Open(const std::shared_ptr<Sample>& sample, const Request& request) {
  const bool drafts = context_.model.engine().plan().drafts;
  const GrammarClient::SessionOptions options = {
      .strips_leading_space = request.strips_leading_space,
      .sentence_sizes = !request.stop_strings.empty(),
      .ending = request.may_force_end,
      .ending_start = drafts && request.is_json && !request.may_force_end,
      .forced_bytes = drafts};
  const auto on_opened = [this, sample,
                          request](absl::StatusOr<GrammarClient::OpenedSession> session) {
    const std::optional<ToolConstraint>& tools = resolved_.tools;
    if (!session.ok()) {
      return Fail(tools ? AtField("tools", tools->Explain(session.status()))
                        : AtField("constraint", session.status()));
    }
    const auto& keywords = session->report.left_out();
    const std::vector<std::string> left_out =
        tools ? tools->LeftOut(session->report)
              : std::vector<std::string>(keywords.begin(), keywords.end());
    sample->summary.mutable_left_out()->Add(left_out.begin(), left_out.end());
    // A grammar service that reports no version implements only version 1.
    sample->reading_version = resolved_.constraint->has_reading_version()
                                  ? resolved_.constraint->reading_version()
                                  : std::max(1, session->report.reading_version());
    if (tools) sample->parser = tools->CreateParser(session->report);
    Request own = request;
    own.masks = std::move(session->masks);
    Submit(sample, std::move(own));
  };
  context_.grammar_client.Open(*resolved_.constraint, options, stop_.get_token(), on_opened);
}

void Job::Submit(const std::shared_ptr<Sample>& sample, Request request) {
  std::unique_lock lock(mutex_);
  if (sink_ == nullptr) return;
  const absl::StatusOr<RequestId> id = context_.model.engine().Submit(std::move(request), sample);
  if (!id.ok()) return End(std::move(lock), id.status());
  engine_ids_.push_back(*id);
}

void Job::Deliver(int sample_index, const v1::Output& part) {
  const std::scoped_lock lock(mutex_);
  if (sink_ != nullptr) sink_->OnOutput(sample_index, part);
}

void Job::Succeed(Sample& sample) {
  std::unique_lock lock(mutex_);
  if (sink_ == nullptr) return;
  context_.metrics.CountSuccess(sample.engine_summary, SecondsSince(arrival_time_));
  Log(absl::OkStatus(), &sample.summary);
  // Release the permits first, so that a client who sees the end can send another request at once.
  if (--unfinished_count_ == 0) permits_.samples = nullptr;
  sink_->OnSummary(std::move(sample.summary));
  if (unfinished_count_ == 0) End(std::move(lock), absl::OkStatus());
}

void Job::Fail(const absl::Status& error) { End(std::unique_lock(mutex_), error); }

void Job::End(std::unique_lock<std::mutex> lock, const absl::Status& status) {
  const std::shared_ptr<ResponseSink> sink = std::exchange(sink_, nullptr);
  if (sink == nullptr) return;
  permits_.samples = nullptr;
  if (!status.ok()) Log(status, nullptr);
  lock.unlock();
  if (!status.ok()) {
    for (const RequestId id : engine_ids_) context_.model.engine().Cancel(id);
    stop_.request_stop();
    context_.metrics.CountFailure(status);
  }
  sink->OnFinish(status);
}

void Job::Log(const absl::Status& status, const v1::Summary* summary) const {
  if (!LogsRecords()) return;
  const auto rounded = [](double seconds) { return std::round(seconds * 1e4) / 1e4; };
  // An error's message may quote the prompt or the grammar, so only its code is given.
  json::object fields = {{"id", id_}, {"status", absl::StatusCodeToString(status.code())}};
  if (resolved_.constraint) fields["grammar_hash"] = GrammarHash(*resolved_.constraint);
  fields["seconds"] = rounded(SecondsSince(arrival_time_));
  if (summary != nullptr) {
    if (summary->sample_index() > 0) fields["sample_index"] = summary->sample_index();
    fields["queue_seconds"] = rounded(summary->times().queue_seconds());
    fields["prefill_seconds"] = rounded(summary->times().prefill_seconds());
    fields["decode_seconds"] = rounded(summary->times().decode_seconds());
    fields["prompt_tokens"] = summary->usage().prompt_token_count();
    fields["generated_tokens"] = summary->usage().generated_token_count();
    fields["finish_reason"] = NameOf(summary->finish_reason());
    fields["digest"] = summary->digest();
  }
  LogRecord("request", fields);
}

}  // namespace lockstep::compute
