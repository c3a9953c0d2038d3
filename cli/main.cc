// lockstep: generates, checks, serves, converts and verifies.

#include "cli/check.h"
#include "cli/constraint_flags.h"
#include "cli/convert.h"
#include "cli/generate.h"
#include "cli/host.h"
#include "cli/verify.h"
#include "common/program/process.h"

namespace lockstep {
namespace {

// Like GenerateCommand, these objects must not move, since their flags write into them.
class CheckCommand {
 public:
  explicit CheckCommand(Command& command) : command_(command) {
    command.AddText({"FILE", "FILE", "A text to judge; - is standard input"}, text_file_);
    command.AddText({"--batch", "FILE", "Constraints and their texts, as JSON lines"}, batch_file_);
    command.AddText(
        {"--vocabulary", "FILE|MODEL", "With --batch: judge by these tokens, not bytes"},
        vocabulary_);
    command.AddText({"--timings", "FILE", "With --batch: write compile and mask times here"},
                    timings_file_);
    command.SetExamples({"lockstep check --json-schema person.json",
                         "echo -n 2024 | lockstep check --regex '[0-9]{4}' -"});
    constraint_.AddTo(command);
    std::vector<std::string> inputs = ConstraintFlags::Names();
    inputs.emplace_back("--batch");
    command.RequireOne(inputs);
    command.BeginGroup(kGrammarGroup);
    grammar::AddLimitFlags(command, limits_);
  }

  int Run() {
    SetUpLogs(LogStyle::kCommand);
    TakeFileFromChoices();
    const absl::StatusOr<CheckOptions> options = ReadOptions();
    return options.ok() ? RunCheck(*options) : Conclude(options.status());
  }

 private:
  // In `check --choice A B FILE`, the list of choices has swallowed the file.
  void TakeFileFromChoices() {
    std::vector<std::string>& choices = constraint_.choices;
    if (!text_file_.empty() || choices.size() < 2) return;
    std::error_code ignored;
    const auto file = std::filesystem::status(PathOf(choices.back()), ignored);
    if (!std::filesystem::exists(file) || std::filesystem::is_directory(file)) return;
    text_file_ = std::move(choices.back());
    choices.pop_back();
  }

  absl::StatusOr<CheckOptions> ReadOptions() const {
    ASSIGN_OR_RETURN(auto constraint, constraint_.Read(limits_, batch_file_));
    if (constraint && (command_.IsTyped("--vocabulary") || command_.IsTyped("--timings"))) {
      return InvalidArgument("--vocabulary and --timings need --batch");
    }
    if (!constraint && !text_file_.empty()) {
      return InvalidArgument("{}: --batch takes its texts from its rows", text_file_);
    }
    return CheckOptions{.constraint = std::move(constraint),
                        .constraint_place = constraint_.Place(),
                        .text_file = text_file_,
                        .batch_file = batch_file_,
                        .vocabulary = vocabulary_,
                        .timings_file = timings_file_,
                        .batch_options = constraint_.options,
                        .limits = limits_};
  }

  const Command& command_;
  ConstraintFlags constraint_;
  std::string text_file_;
  std::string batch_file_;
  std::string vocabulary_;
  std::string timings_file_;
  grammar::Limits limits_;
};

class ServeCommand {
 public:
  explicit ServeCommand(Command& command) {
    compute::AddModelFlag(command, options_.compute);
    command.RequireOne({"--model"});
    AddServerFlags(command, options_.server);
    compute::AddServingFlags(command, options_.compute);
    command.SetExamples(
        {"lockstep serve --model HuggingFaceTB/SmolLM2-360M-Instruct --http 8000",
         "lockstep serve --model ./model --listen 0.0.0.0:50051 --token-file tokens"});
    AddHostFlags(command, options_);
  }

  int Run() const {
    SetUpLogs(options_.server.log_style());
    const absl::StatusOr<std::unique_ptr<Host>> host = Host::Start(options_);
    if (host.ok()) (*host)->server().Serve();
    return Conclude(host.status());
  }

 private:
  HostOptions options_ = {.server = {.listen_address = compute::kDefaultAddress}};
};

int Main(int argument_count, const char* const* arguments) {
  SetUpProcess();
  Command program("lockstep",
                  "Structured output from language models: valid, and the same each time.");
  Command& generate_flags =
      program.AddSubcommand("generate", "Generate text, under a constraint or not");
  Command& check_flags =
      program.AddSubcommand("check", "Compile a constraint, and judge texts by it");
  Command& serve_flags =
      program.AddSubcommand("serve", "Serve a model and its grammars over gRPC and HTTP");
  Command& convert_flags =
      program.AddSubcommand("convert", "Quantize a model to MXFP4, or expand it");
  Command& verify_flags = program.AddSubcommand("verify", "Replay receipts, and check them");
  program.SetExamples(
      {"lockstep generate --model HuggingFaceTB/SmolLM2-360M-Instruct --prompt 'Name a bird.'",
       "lockstep generate --help"});
  convert_flags.SetExamples(
      {"lockstep convert --model HuggingFaceTB/SmolLM2-360M-Instruct --to mxfp4 --out small"});
  verify_flags.SetExamples(
      {"lockstep verify --model HuggingFaceTB/SmolLM2-360M-Instruct receipts.jsonl"});
  GenerateCommand generate(generate_flags);
  CheckCommand check(check_flags);
  ServeCommand serve(serve_flags);
  ConvertCommand convert(convert_flags);
  VerifyCommand verify(verify_flags);
  if (const auto exit_status = program.Parse(argument_count, arguments)) return *exit_status;
  if (generate_flags.is_chosen()) return generate.Run();
  if (convert_flags.is_chosen()) return convert.Run();
  if (verify_flags.is_chosen()) return verify.Run();
  return check_flags.is_chosen() ? check.Run() : serve.Run();
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) { return lockstep::Main(argc, argv); }
