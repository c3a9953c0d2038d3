#include "compute_service/server/http/generation_response.h"

#include <mutex>
#include <utility>

#include "compute_service/api/reply.h"

namespace lockstep::compute::http {
namespace {

// What the generations have made and the connection has not yet taken.
struct Inbox {
  std::mutex mutex;
  std::function<void()> wake;         // Null once the response is gone.
  std::map<int, v1::Sample> samples;  // By choice.
  size_t running_count = 0;
  int64_t prompt_token_count = 0;
  absl::Status status;
};

// Puts the samples of one prompt into the inbox.
class Collector final : public ResponseSink {
 public:
  Collector(std::shared_ptr<Inbox> inbox, int choice_offset, bool is_streamed)
      : inbox_(std::move(inbox)), choice_offset_(choice_offset), is_streamed_(is_streamed) {}

  void OnPrompt(int token_count) override {
    const std::scoped_lock lock(inbox_->mutex);
    inbox_->prompt_token_count += token_count;
  }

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

class GenerationResponse final : public Response {
 public:
  GenerationResponse(Generator& generator, GenerationSpec spec, std::function<void()> wake)
      : translation_(std::move(spec.translation)), write_error_(spec.write_error) {
    inbox_->wake = std::move(wake);
    inbox_->running_count = translation_->generations().size();
    for (int64_t first_index = 0; const v1::Generation& generation : translation_->generations()) {
      const auto offset = static_cast<int>(first_index - generation.sample_index());
      auto collector = std::make_shared<Collector>(inbox_, offset, translation_->is_streamed());
      cancels_.push_back(
          generator.Generate(generation, spec.tenant, std::move(collector), spec.request_id));
      first_index += SampleCountOf(generation);
    }
  }

  ~GenerationResponse() override {
    std::unique_lock lock(inbox_->mutex);
    inbox_->wake = nullptr;
    lock.unlock();
    for (const Generator::Cancel& cancel : cancels_) cancel();
  }

  std::optional<Part> Take() override {
    std::unique_lock lock(inbox_->mutex);
    const absl::Status status = inbox_->status;
    const bool is_last = inbox_->running_count == 0 || !status.ok();
    if (!is_last && (!translation_->is_streamed() || inbox_->samples.empty())) return std::nullopt;
    const std::map<int, v1::Sample> samples = std::exchange(inbox_->samples, {});
    translation_->set_prompt_token_count(inbox_->prompt_token_count);
    lock.unlock();
    if (!status.ok() && !has_begun_) return ErrorPart(ToHttpError(status), write_error_);
    if (!translation_->is_streamed()) return Part{.bytes = translation_->WriteWhole(samples)};

    has_begun_ = true;
    Part part = {.type = ContentType::kEventStream,
                 .bytes = translation_->WriteEvents(samples),
                 .is_last = is_last};
    if (!status.ok()) {
      part.bytes += translation_->WriteErrorEvents(ToHttpError(status));
    } else if (is_last) {
      part.bytes += translation_->WriteLastEvents();
    }
    return part;
  }

 private:
  const std::unique_ptr<Translation> translation_;
  const ErrorWriter write_error_;
  const std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>();
  std::vector<Generator::Cancel> cancels_;
  bool has_begun_ = false;  // The stream's status has been sent.
};

}  // namespace

std::unique_ptr<Response> StartGeneration(Generator& generator, GenerationSpec spec,
                                          std::function<void()> wake) {
  return std::make_unique<GenerationResponse>(generator, std::move(spec), std::move(wake));
}

}  // namespace lockstep::compute::http
