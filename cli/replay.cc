#include "cli/replay.h"

#include <condition_variable>
#include <mutex>

#include "common/base/json_access.h"
#include "compute_service/api/receipt.h"
#include "compute_service/api/receipt_v1.h"
#include "compute_service/api/reply.h"

namespace lockstep {
namespace {

namespace v1 = compute::v1;

// Collects the output, and compares it with the expected tokens as it comes. Thread-safe.
class Collector final : public compute::ResponseSink {
 public:
  explicit Collector(const v1::Generation& generation)
      : expected_(generation.expected_token_ids().begin(), generation.expected_token_ids().end()) {}

  void OnOutput(int, const v1::Output& part) override {
    const std::scoped_lock lock(mutex_);
    for (const TokenId token : part.token_ids()) {
      has_strayed_ = has_strayed_ || count_ == expected_.size() || token != expected_[count_];
      ++count_;
    }
    compute::Append(part, *sample_.mutable_output());
    if (has_strayed_) changed_.notify_one();
  }

  void OnSummary(v1::Summary summary) override {
    const std::scoped_lock lock(mutex_);
    *sample_.mutable_summary() = std::move(summary);
  }

  void OnFinish(const absl::Status& status) override {
    const std::scoped_lock lock(mutex_);
    status_ = status;
    changed_.notify_one();
  }

  absl::StatusOr<v1::Sample> Await() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return has_strayed_ || status_; });
    if (!has_strayed_) RETURN_IF_ERROR(*status_);
    return sample_;
  }

 private:
  const std::vector<TokenId> expected_;
  std::mutex mutex_;
  std::condition_variable changed_;
  size_t count_ = 0;
  bool has_strayed_ = false;
  v1::Sample sample_;
  std::optional<absl::Status> status_;
};

void RestoreRecorded(const Receipt& receipt, compute::ResolvedRequest& resolved) {
  const json::value* may_open = Find(receipt.fields, "may_open_thinking");
  compute::Request& request = resolved.request;
  const auto& ids = receipt.recorded.prompt().token_ids().ids();
  request.prompt.assign(ids.begin(), ids.end());
  request.is_answer_greedy = Member(receipt.fields.at("sampling"), "greedy_answer") == true;
  request.reply_form.may_open_thinking = may_open != nullptr && *may_open == true;
  if (resolved.constraint && receipt.recorded.has_constraint())
    resolved.constraint = receipt.recorded.constraint();
}

}  // namespace

absl::StatusOr<Replayed> ReplayReceipt(compute::Generator& generator, const Receipt& receipt,
                                       compute::ReplaySpec replay) {
  const compute::ServedModel& model = generator.model();
  const v1::Generation& generation = receipt.generation;
  ASSIGN_OR_RETURN(compute::ResolvedRequest resolved,
                   receipt.version == 1
                       ? compute::ResolveVersion1(model, generation)
                       : compute::Resolve(model, generation, receipt.defaults, replay));
  json::object fields =
      compute::FieldsOf({resolved, receipt.recorded.constraint().reading_version()});
  if (receipt.version > 1) RestoreRecorded(receipt, resolved);
  resolved.request.replay = replay;
  const auto collector = std::make_shared<Collector>(generation);
  const compute::Generator::Cancel cancel =
      generator.Replay(generation, std::move(resolved), collector);
  absl::StatusOr<v1::Sample> sample = collector->Await();
  cancel();
  RETURN_IF_ERROR(sample.status());
  return Replayed{*std::move(sample), std::move(fields)};
}

}  // namespace lockstep
