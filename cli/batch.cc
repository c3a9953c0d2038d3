#include "cli/batch.h"

#include <unistd.h>

#include <atomic>

#include "cli/batch_file.h"
#include "cli/call_window.h"
#include "cli/output.h"
#include "cli/request_json.h"
#include "common/base/hash.h"
#include "common/base/json_access.h"
#include "common/rpc/grpc_status.h"

namespace lockstep {
namespace {

struct Line {
  json::value id;
  std::string hash;  // A hash of everything that the line's result depends on.
  absl::StatusOr<compute::v1::Generation> generation;
};

std::string HashOf(std::string_view text) {
  constexpr size_t kHashSize = 16;
  return Sha256Hex(text).substr(0, kHashSize);
}

json::value IdOf(const json::object& line) {
  const json::value* id = Find(line, "id");
  return id == nullptr ? json::value() : *id;
}

std::string HashOf(const json::object& line, const json::object& defaults) {
  return HashOf(WriteJson(IdOf(line)) + WriteJson(WithDefaults(line, defaults)));
}

Line ReadLine(std::string_view text, const json::object& defaults) {
  const absl::StatusOr<json::object> object = ParseBatchLine(text);
  if (!object.ok()) return {nullptr, HashOf(text), object.status()};
  return {IdOf(*object), HashOf(*object, defaults), ReadRequest(WithDefaults(*object, defaults))};
}

// Whether `result` answers this line, from a run with the same or a smaller budget.
bool IsResultOf(json::object line, json::object defaults, const json::value& result) {
  const auto has_hash = [&] {
    return StringOf(Member(result, "request_hash")) == HashOf(line, defaults);
  };
  if (has_hash()) return true;
  const json::value request = WithDefaults(line, defaults);
  if (IntegerOf(Member(request, "max_tokens")).value_or(INT64_MAX) <
      IntegerOf(Member(result, "max_tokens"))) {
    return false;
  }
  // Version 1 forced endings without being asked.
  if (Member(result, "receipt_version") == 1) defaults.erase("forced_end");
  if (Member(result, "receipt_version") == 1 && Member(request, "grammar").is_null()) {
    // In that version, these flags did not reach a line with tools alone.
    for (const char* name : {"any_key_order", "lenient", "no_forced_end"}) defaults.erase(name);
  }
  // The earlier budget came either from the line or from a flag, so try both.
  const json::value& budget = Member(Member(result, "request"), "max_tokens");
  defaults["max_tokens"] = line["max_tokens"] = budget;
  if (has_hash()) return true;
  line["max_tokens"] = nullptr;
  return has_hash();
}

bool TakesBatchDate(const compute::v1::Generation& generation) {
  return generation.prompt().has_chat() && generation.prompt().chat().date().empty();
}

ResultFile::Request RequestOf(std::string_view text, const json::object& defaults) {
  const Line line = ReadLine(text, defaults);
  if (!line.generation.ok()) return {.is_answered_by = [](const json::value&) { return false; }};
  const compute::v1::Generation& generation = *line.generation;
  return {.is_answered_by = std::bind_front(IsResultOf, *ParseBatchLine(text), defaults),
          .sample_count = std::max(1, generation.n()),
          .max_token_count =
              generation.has_max_tokens() ? std::optional(generation.max_tokens()) : std::nullopt,
          .takes_batch_date = TakesBatchDate(generation)};
}

// What a line's result begins with, and where it goes.
struct Place {
  int64_t index;
  int64_t line_number;
  json::object start;
  bool takes_batch_date = false;
};

struct Rendered {
  std::string lines;
  bool has_failed = false;
  int cut_count = 0;
};

Rendered Render(const Place& place, const CallWindow::Outcome& outcome) {
  absl::StatusOr<std::vector<json::object>> receipts =
      outcome.status.ok() ? ReceiptsOf(outcome.generation, outcome.response) : outcome.status;
  if (!receipts.ok()) {
    json::object printed = place.start;
    printed["error"] =
        WireMessage(At(fmt::format("line {}", place.line_number), receipts.status()));
    if (outcome.can_retry) printed["can_retry"] = true;
    return {.lines = WriteJson(printed) + '\n', .has_failed = true};
  }
  Rendered rendered;
  for (json::object& receipt : *receipts) {
    if (place.takes_batch_date) receipt.at("request").get_object().erase("date");
    json::value printed = place.start;
    printed.get_object().insert(receipt.begin(), receipt.end());
    rendered.lines += WriteJson(printed) + '\n';
    if (IsCutUnderConstraint(printed)) ++rendered.cut_count;
  }
  return rendered;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Batch>> Batch::Open(const std::string& file,
                                                   const json::object& defaults,
                                                   const BatchOptions& options) {
  std::unique_ptr<Batch> batch(new Batch(defaults, options));
  RETURN_IF_ERROR(batch->OpenInput(file));
  if (options.output_file.empty() || options.output_file == "-") return batch;
  const auto next_request = [&]() -> std::optional<ResultFile::Request> {
    const std::optional<BatchReader::Line> line = batch->lines_->Next();
    if (!line) return std::nullopt;
    return RequestOf(line->text, defaults);
  };
  ASSIGN_OR_RETURN(
      batch->file_,
      At("--out", ResultFile::Open(
                      batch->table_ ? batch->table_->result_path().string() : options.output_file,
                      next_request)));
  return batch;
}

absl::Status Batch::OpenInput(const std::string& file) {
  if (options_.table.prompt_template.empty()) {
    ASSIGN_OR_RETURN(lines_, BatchReader::Open(file));
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(TableBatch batch, TableBatch::Read(file, options_.table));
  lines_ = BatchReader::OfLines(std::move(batch.lines));
  if (options_.output_file.ends_with(".xlsx"))
    return InvalidArgument("--out: Lockstep writes no workbooks; name a .csv file");
  if (!IsTableName(options_.output_file)) return absl::OkStatus();
  if (IntegerOf(Member(defaults_, "n")) > 1)
    return InvalidArgument("--samples: a table has room for one answer in each row");
  return At("--out",
            table_.emplace(options_.output_file, std::move(batch.table)).CheckReplaceable());
}

absl::Status Batch::Run(compute::v1::ComputeService::Stub& service,
                        const compute::v1::GetModelInfoResponse& model) {
  if (table_) RETURN_IF_ERROR(At("--out", table_->KeepCopy()));
  if (file_) {
    RETURN_IF_ERROR(
        At("--out", file_->Resume(model.fingerprint(), model.plan().context_token_count())));
  }
  absl::Status status = RunLines(service, model);
  if (table_) RETURN_IF_ERROR(At("--out", table_->Write()));
  return status;
}

absl::Status Batch::RunLines(compute::v1::ComputeService::Stub& service,
                             const compute::v1::GetModelInfoResponse& model) {
  const compute::v1::Plan& plan = model.plan();
  // One date for all lines, however long they take.
  const std::string date = file_ && !file_->date().empty() ? file_->date() : model.date();
  int64_t cut_count = file_ ? file_->cut_count() : 0;
  const std::optional<int64_t> line_count = lines_->Start();
  const std::string of_all = line_count ? fmt::format(" of {}", *line_count) : "";
  std::atomic<int64_t> done_count = 0;
  std::atomic<int64_t> failure_count = 0;
  std::optional<StatusLine> progress;
  if (file_ != nullptr || isatty(STDOUT_FILENO) == 0) {
    progress.emplace([&](int seconds) {
      return fmt::format("{}{} lines, {} failed: {} s", done_count.load(), of_all,
                         failure_count.load(), seconds);
    });
  }
  // Enough calls to refill the server's batch at once, but never more than its queue holds.
  const int usual_count =
      std::max(1, std::min(2 * plan.max_batch_count(), plan.max_waiting_count()));
  CallWindow window(service, options_.max_call_count.value_or(usual_count), options_.retry_seconds);
  for (int64_t index = 0;; ++index) {
    // A pipe's writer may be waiting for a result before it sends the next line.
    while (!window.empty() && !lines_->AwaitLine(std::chrono::milliseconds(5))) {
      RETURN_IF_ERROR(window.HandOver());
    }
    const std::optional<BatchReader::Line> read = lines_->Next();
    if (!read) break;
    if (file_ && file_->IsDone(index)) {
      ++done_count;
      continue;
    }
    Line line = ReadLine(read->text, defaults_);
    Place place = {index, read->number, {{"id", line.id}}};
    if (file_ != nullptr) place.start["request_hash"] = line.hash;
    place.takes_batch_date = line.generation.ok() && TakesBatchDate(*line.generation);
    if (place.takes_batch_date) line.generation->mutable_prompt()->mutable_chat()->set_date(date);
    RETURN_IF_ERROR(
        window.Add(std::move(line.generation), [&, place](const CallWindow::Outcome& outcome) {
          const Rendered rendered = Render(place, outcome);
          ++done_count;
          if (rendered.has_failed) ++failure_count;
          cut_count += rendered.cut_count;
          return file_ ? At("--out", file_->Write(place.index, rendered.lines))
                       : Print(rendered.lines);
        }));
  }
  RETURN_IF_ERROR(window.Finish());
  RETURN_IF_ERROR(lines_->status());
  absl::Status cut = CutRepliesError(cut_count);
  if (failure_count == 0) return cut;
  return Error(absl::StatusCode::kAborted, "{} of {} lines failed{}{}", failure_count.load(),
               done_count.load(), cut.ok() ? "" : ", and ", Message(cut));
}

}  // namespace lockstep
