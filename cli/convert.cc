#include "cli/convert.h"

#include <spdlog/spdlog.h>

#include <csignal>
#include <optional>

#include "cli/output.h"
#include "common/hub/progress.h"
#include "common/program/process.h"
#include "compute_service/api/served_model.h"
#include "compute_service/model/conversion.h"

namespace lockstep {
namespace {

// A line for each matrix on standard output, and the progress on standard error.
class Reporter final : public compute::ConversionListener {
 public:
  explicit Reporter(std::string model) : model_(std::move(model)) {}

  void OnStart(uint64_t input_size_bytes, uint64_t output_size_bytes) override {
    input_size_bytes_ = input_size_bytes;
    progress_.emplace("Converting", model_, output_size_bytes, true);
  }

  void OnWritten(uint64_t size_bytes) override {
    written_bytes_ += size_bytes;
    progress_->Update(written_bytes_, size_bytes);
  }

  void OnConverted(const std::string& name, double relative_error) override {
    ++converted_count_;
    progress_->Hide();
    output_.Update(Print(fmt::format("{}  error {:.2f}%\n", name, 100 * relative_error)));
  }

  void OnKept(const std::string& name, int input_count) override {
    spdlog::warn("{} keeps its type: its rows of {} weights are no multiple of 32", name,
                 input_count);
  }

  absl::Status Finish(const std::string& folder) {
    progress_.reset();
    output_.Update(
        Print(fmt::format("{}: {} matrices converted, {} from {}\n", folder, converted_count_,
                          FormatSize(written_bytes_), FormatSize(input_size_bytes_))));
    return output_;
  }

 private:
  const std::string model_;
  std::optional<Progress> progress_;
  uint64_t input_size_bytes_ = 0;
  uint64_t written_bytes_ = 0;
  int converted_count_ = 0;
  absl::Status output_;
};

}  // namespace

ConvertCommand::ConvertCommand(Command& command) : command_(command) {
  compute::AddModelFlag(command, source_);
  command.AddText({"--to", "mxfp4|bf16", "Quantize the large matrices, or expand them"}, target_);
  command.AddText({"--out", "FOLDER", "A new or empty folder for the result"}, folder_);
  for (const char* name : {"--model", "--to", "--out"}) command.RequireOne({name});
  command.AddSwitch({"--keep-attention", "", "Quantize only the MLP: larger, and more exact"},
                    keeps_attention_);
}

int ConvertCommand::Run() const {
  SetUpLogs(LogStyle::kCommand);
  std::signal(SIGPIPE, SIG_IGN);  // A reader that closes the pipe must not end the conversion.
  return Conclude(Convert());
}

absl::Status ConvertCommand::Convert() const {
  using enum compute::ConversionSpec::Target;
  if (target_ != "mxfp4" && target_ != "bf16") {
    return InvalidArgument("--to is \"{}\", but must be mxfp4 or bf16", target_);
  }
  if (target_ == "bf16" && command_.IsTyped("--keep-attention")) {
    return InvalidArgument("--keep-attention needs --to mxfp4");
  }
  ASSIGN_OR_RETURN(const ModelLocation location, compute::FetchModel(source_.model));
  const std::filesystem::path& input = location.path;
  Reporter reporter(source_.model);
  RETURN_IF_ERROR(compute::ConvertCheckpoint(
      input, folder_,
      {.target = target_ == "bf16" ? kBf16 : kMxfp4, .keep_attention = keeps_attention_},
      reporter));
  return reporter.Finish(folder_);
}

}  // namespace lockstep
