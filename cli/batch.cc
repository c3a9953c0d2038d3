#include "cli/batch.h"

#include <unistd.h>

#include <atomic>

#include "cli/batch_file.h"
#include "cli/call_window.h"
#include "cli/output.h"
#include "cli/request_json.h"
#include "common/base/hash.h"
#include "common/rpc/grpc_status.h"

namespace lockstep {
namespace {

struct Line {
  json::value id;
  std::string hash;  // Of all that its result depends on.
  absl::StatusOr<compute::v1::Generation> generation;
};

Line ReadLine(std::string_view text, const json::object& defaults) {
  constexpr size_t kHashSize = 16;
  const absl::StatusOr<json::object> object = ParseBatchLine(text);
  if (!object.ok()) return {nullptr, Sha256Hex(text).substr(0, kHashSize), object.status()};
  const json::object request = WithDefaults(*object, defaults);
  const json::value* found = Find(*object, "id");
  const json::value id = found == nullptr ? json::value() : *found;
  return {id, Sha256Hex(WriteJson(id) + WriteJson(request)).substr(0, kHashSize),
          ReadRequest(request)};
}

// What a line's result begins with, and where it goes.
struct Place {
  int64_t index;
  int64_t line_number;
  json::object start;
};

std::string Render(const Place& place, const CallWindow::Outcome& outcome) {
  if (outcome.status.ok()) return ReceiptLines(place.start, outcome.generation, outcome.response);
  json::object printed = place.start;
  printed["error"] = WireMessage(At(fmt::format("line {}", place.line_number), outcome.status));
  if (outcome.can_retry) printed["can_retry"] = true;
  return WriteJson(printed) + '\n';
}

int64_t CountLines(std::string_view lines) {
  int64_t count = 0;
  for (LineReader reader(lines); reader.Next();) ++count;
  return count;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Batch>> Batch::Open(std::string_view lines,
                                                   const json::object& defaults,
                                                   const BatchOptions& options) {
  std::unique_ptr<Batch> batch(new Batch(lines, defaults, options));
  if (options.output_file.empty() || options.output_file == "-") return batch;
  LineReader reader(lines);
  const auto next_request = [&]() -> std::optional<ResultFile::Request> {
    const std::optional<std::string_view> text = reader.Next();
    if (!text) return std::nullopt;
    const Line line = ReadLine(*text, defaults);
    return ResultFile::Request{line.hash,
                               line.generation.ok() ? std::max(1, line.generation->n()) : 1};
  };
  ASSIGN_OR_RETURN(batch->file_, At("--out", ResultFile::Open(options.output_file, next_request)));
  return batch;
}

absl::Status Batch::Run(compute::v1::ComputeService::Stub& service, const compute::v1::Plan& plan) {
  const int64_t line_count = CountLines(lines_);
  std::atomic<int64_t> done_count = 0;
  std::atomic<int64_t> failure_count = 0;
  std::optional<StatusLine> progress;
  if (file_ != nullptr || isatty(STDOUT_FILENO) == 0) {
    progress.emplace([&](int seconds) {
      return fmt::format("{} of {} lines, {} failed: {} s", done_count.load(), line_count,
                         failure_count.load(), seconds);
    });
  }
  // Enough to refill the batch at once, and never more than the queue takes.
  const int usual_count =
      std::max(1, std::min(2 * plan.max_batch_count(), plan.max_waiting_count()));
  CallWindow window(service, options_.max_call_count.value_or(usual_count), options_.retry_seconds);
  LineReader reader(lines_);
  for (int64_t index = 0; index < line_count; ++index) {
    const std::string_view text = *reader.Next();
    if (const auto state = file_ ? file_->StateOf(index) : ResultFile::State::kToDo;
        state != ResultFile::State::kToDo) {
      ++done_count;
      if (state == ResultFile::State::kFailed) ++failure_count;
      continue;
    }
    Line line = ReadLine(text, defaults_);
    Place place = {index, reader.line_number(), {{"id", line.id}}};
    if (file_ != nullptr) place.start["request_hash"] = line.hash;
    RETURN_IF_ERROR(
        window.Add(std::move(line.generation), [&, place](const CallWindow::Outcome& outcome) {
          ++done_count;
          if (!outcome.status.ok()) ++failure_count;
          return file_ ? At("--out", file_->Write(place.index, Render(place, outcome)))
                       : Print(Render(place, outcome));
        }));
  }
  RETURN_IF_ERROR(window.Finish());
  if (failure_count == 0) return absl::OkStatus();
  return Error(absl::StatusCode::kAborted, "{} of {} lines failed", failure_count.load(),
               line_count);
}

}  // namespace lockstep
