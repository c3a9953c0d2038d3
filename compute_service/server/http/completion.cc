#include "compute_service/server/http/completion.h"

#include <ctime>
#include <map>
#include <mutex>

#include "compute_service/api/reply.h"
#include "compute_service/server/http/choices.h"
#include "compute_service/server/http/errors.h"

namespace lockstep::compute::http {
namespace {

// What the generations have made and the connection has not yet taken.
struct Inbox {
  std::mutex mutex;
  std::function<void()> wake;         // Null once the response is gone.
  std::map<int, v1::Sample> samples;  // By choice.
  size_t running_count = 0;
  absl::Status status;
};

// Hears of one prompt's samples.
class Collector final : public ResponseSink {
 public:
  Collector(std::shared_ptr<Inbox> inbox, int choice_offset, bool is_streamed)
      : inbox_(std::move(inbox)), choice_offset_(choice_offset), is_streamed_(is_streamed) {}

  void OnOutput(int sample_index, const v1::Output& part) override {
    const std::scoped_lock lock(inbox_->mutex);
    Append(part, *inbox_->samples[choice_offset_ + sample_index].mutable_output());
    if (is_streamed_ && inbox_->wake) inbox_->wake();
  }

  void OnSummary(v1::Summary summary) override {
    const std::scoped_lock lock(inbox_->mutex);
    inbox_->samples[choice_offset_ + static_cast<int>(summary.sample_index())]
        .mutable_summary()
        ->Swap(&summary);
    if (is_streamed_ && inbox_->wake) inbox_->wake();
  }

  void OnFinish(const absl::Status& status) override {
    const std::scoped_lock lock(inbox_->mutex);
    --inbox_->running_count;
    inbox_->status.Update(status);
    if (inbox_->wake) inbox_->wake();
  }

 private:
  const std::shared_ptr<Inbox> inbox_;
  const int choice_offset_;
  const bool is_streamed_;
};

std::string Event(std::string_view data) { return fmt::format("data: {}\n\n", data); }

class Completion final : public Response {
 public:
  Completion(Generator& generator, Order order, const std::string& tenant,
             std::function<void()> wake)
      : model_(generator.model()),
        order_(std::move(order)),
        sample_count_(SampleCountOf(order_.generations[0])) {
    inbox_->wake = std::move(wake);
    inbox_->running_count = order_.generations.size();
    for (int64_t first_choice = 0; const v1::Generation& generation : order_.generations) {
      const auto offset = static_cast<int>(first_choice - generation.sample_index());
      cancels_.push_back(
          generator.Generate(generation, tenant,
                             std::make_shared<Collector>(inbox_, offset, order_.is_streamed), id_));
      first_choice += sample_count_;
    }
  }

  ~Completion() override {
    std::unique_lock lock(inbox_->mutex);
    inbox_->wake = nullptr;
    lock.unlock();
    for (const Generator::Cancel& cancel : cancels_) cancel();
  }

  std::optional<Part> Take() override {
    std::unique_lock lock(inbox_->mutex);
    const absl::Status status = inbox_->status;
    const bool is_last = inbox_->running_count == 0 || !status.ok();
    if (!is_last && (!order_.is_streamed || inbox_->samples.empty())) return std::nullopt;
    const std::map<int, v1::Sample> samples = std::exchange(inbox_->samples, {});
    lock.unlock();
    if (!status.ok() && writers_.empty()) return ErrorPart(status);
    if (!order_.is_streamed) {
      json::array choices;
      for (const auto& [index, sample] : samples) choices.emplace_back(Write(index, sample));
      return Part{.bytes = Envelope(std::move(choices), Usage())};
    }
    Part part = {.is_event_stream = true, .is_last = is_last};
    const auto add = [&](int index, const v1::Sample& sample) {
      json::array choices;
      choices.emplace_back(Write(index, sample));
      part.bytes += Event(Envelope(std::move(choices), nullptr));
    };
    // OpenAI's SDK needs the choices to open in their order, and without logprobs.
    for (size_t index = writers_.size(); index < order_.generations.size() * sample_count_;
         ++index) {
      add(static_cast<int>(index), {});
    }
    for (const auto& [index, sample] : samples) add(index, sample);
    if (!status.ok()) {
      part.bytes += Event(ErrorPart(status).bytes);
    } else if (is_last) {
      if (order_.streams_usage) part.bytes += Event(Envelope({}, Usage()));
      part.bytes += Event("[DONE]");
    }
    return part;
  }

 private:
  json::object Write(int index, const v1::Sample& sample) {
    const v1::Usage& usage = sample.summary().usage();
    if (index % sample_count_ == 0) {
      prompt_count_ += usage.prompt_token_count();
      cached_count_ += usage.cached_token_count();
    }
    generated_count_ += usage.generated_token_count();
    reasoning_count_ += usage.reasoning_token_count();
    ChoiceWriter& writer =
        writers_
            .try_emplace(index, order_, order_.generations[index / sample_count_],
                         *model_.engine().vocabulary(), index, id_)
            .first->second;
    return writer.Write(sample.output(), sample.has_summary() ? &sample.summary() : nullptr);
  }

  json::value Usage() const {
    return {{"prompt_tokens", prompt_count_},
            {"completion_tokens", generated_count_},
            {"total_tokens", prompt_count_ + generated_count_},
            {"prompt_tokens_details", json::object{{"cached_tokens", cached_count_}}},
            {"completion_tokens_details", json::object{{"reasoning_tokens", reasoning_count_}}}};
  }

  std::string Envelope(json::array choices, json::value usage) const {
    const bool is_chat = order_.route == Route::kChat;
    json::object reply = {{"id", (is_chat ? "chatcmpl-" : "cmpl-") + id_},
                          {"object", !is_chat             ? "text_completion"
                                     : order_.is_streamed ? "chat.completion.chunk"
                                                          : "chat.completion"},
                          {"created", created_},
                          {"model", model_.name()},
                          {"system_fingerprint", model_.fingerprint()}};
    reply["choices"] = std::move(choices);
    if (!usage.is_null() || order_.streams_usage) reply["usage"] = std::move(usage);
    return WriteJson(reply);
  }

  const ServedModel& model_;
  const Order order_;
  const int sample_count_;
  const std::string id_ = NewRequestId();
  const int64_t created_ = std::time(nullptr);
  const std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>();
  std::vector<Generator::Cancel> cancels_;
  std::map<int, ChoiceWriter> writers_;
  int64_t prompt_count_ = 0;
  int64_t cached_count_ = 0;
  int64_t generated_count_ = 0;
  int64_t reasoning_count_ = 0;
};

}  // namespace

std::unique_ptr<Response> StartCompletion(Generator& generator, Order order,
                                          const std::string& tenant, std::function<void()> wake) {
  return std::make_unique<Completion>(generator, std::move(order), tenant, std::move(wake));
}

}  // namespace lockstep::compute::http
