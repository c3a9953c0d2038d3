#include "cli/batch.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>

#include "cli/batch_file.h"
#include "cli/output.h"
#include "cli/request_json.h"
#include "common/rpc/grpc_status.h"

namespace lockstep {
namespace {

namespace v1 = compute::v1;

// Lines that may end behind a slow one, for each that runs.
constexpr size_t kHeldLinesPerCall = 16;

struct Line {
  int64_t number = 0;
  json::value id;
  grpc::ClientContext context;
  v1::GenerateRequest call;
  v1::GenerateResponse response;
  std::optional<absl::Status> status;  // Set once the line has ended.
};

absl::Status ReadLine(std::string_view text, const json::object& defaults, Line& line) {
  ASSIGN_OR_RETURN(const json::object object, ParseBatchLine(text));
  if (const json::value* id = Find(object, "id")) line.id = *id;
  ASSIGN_OR_RETURN(*line.call.mutable_generation(), ReadRequest(WithDefaults(object, defaults)));
  return absl::OkStatus();
}

std::string Render(const Line& line) {
  json::object printed;
  printed["id"] = line.id;
  if (line.status->ok()) return ReceiptLines(printed, line.call.generation(), line.response);
  printed["error"] = WireMessage(At(fmt::format("line {}", line.number), *line.status));
  return WriteJson(printed) + '\n';
}

// The lines that have started and are not yet printed.
class Window {
 public:
  Window(v1::ComputeService::Stub& service, size_t max_call_count)
      : service_(service), max_call_count_(max_call_count) {}

  ~Window() {
    for (Line& line : lines_) line.context.TryCancel();
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return call_count_ == 0; });
  }

  void Start(int64_t number, std::string_view text, const json::object& defaults) {
    Line& line = lines_.emplace_back();
    line.number = number;
    if (absl::Status status = ReadLine(text, defaults, line); !status.ok()) {
      line.status = std::move(status);
      return;
    }
    // Each sample takes a place in the server's queue.
    const size_t count = std::max(1, line.call.generation().n());
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return call_count_ == 0 || call_count_ + count <= max_call_count_; });
    call_count_ += count;
    lock.unlock();
    service_.async()->Generate(&line.context, &line.call, &line.response,
                               [this, &line, count](const grpc::Status& status) {
                                 const std::scoped_lock ending(mutex_);
                                 line.status = FromGrpc(status);
                                 call_count_ -= count;
                                 changed_.notify_one();
                               });
  }

  // Each prints lines as they end.
  absl::Status WaitForRoom() {
    return PrintUntil([&] {
      return call_count_ < max_call_count_ && lines_.size() < kHeldLinesPerCall * max_call_count_;
    });
  }
  absl::Status WaitForAll() {
    return PrintUntil([&] { return lines_.empty(); });
  }

  int64_t failure_count() const { return failure_count_; }

 private:
  template <typename IsDone>
  absl::Status PrintUntil(IsDone is_done) {
    const auto can_print = [&] { return !lines_.empty() && lines_.front().status.has_value(); };
    while (true) {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return can_print() || is_done(); });
      if (!can_print()) return absl::OkStatus();
      lock.unlock();
      if (!lines_.front().status->ok()) ++failure_count_;
      RETURN_IF_ERROR(Print(Render(lines_.front())));
      lines_.pop_front();
    }
  }

  v1::ComputeService::Stub& service_;
  const size_t max_call_count_;
  std::deque<Line> lines_;
  int64_t failure_count_ = 0;

  std::mutex mutex_;  // For the count of calls, and the status of a line that has one.
  std::condition_variable changed_;
  size_t call_count_ = 0;
};

}  // namespace

absl::Status RunBatch(v1::ComputeService::Stub& service, const v1::Plan& plan,
                      std::string_view lines, const json::object& defaults) {
  // Enough to refill the batch at once, and never more than the queue takes.
  Window window(service,
                std::max(1, std::min(2 * plan.max_batch_count(), plan.max_waiting_count())));
  LineReader reader(lines);
  int64_t line_count = 0;
  while (const std::optional<std::string_view> text = reader.Next()) {
    RETURN_IF_ERROR(window.WaitForRoom());
    window.Start(reader.line_number(), *text, defaults);
    ++line_count;
  }
  RETURN_IF_ERROR(window.WaitForAll());
  if (window.failure_count() == 0) return absl::OkStatus();
  return Error(absl::StatusCode::kAborted, "{} of {} lines failed", window.failure_count(),
               line_count);
}

}  // namespace lockstep
