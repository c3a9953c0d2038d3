#include "cli/generate.h"

#include <grpcpp/channel.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include "cli/batch.h"
#include "cli/output.h"
#include "cli/request_json.h"
#include "common/base/file.h"
#include "common/base/json_access.h"
#include "common/base/utf8.h"
#include "common/program/process.h"
#include "common/program/semaphore.h"
#include "common/rpc/grpc_status.h"
#include "compute_service/chat/chat_variables.h"
#include "grammar_service/frontend/compile.h"

namespace lockstep {
namespace {

namespace v1 = compute::v1;
using Stub = v1::ComputeService::Stub;

constexpr size_t kMaxPromptSizeBytes = 16 << 20;
constexpr char kBatchGroup[] = "With --batch";
constexpr char kServerGroup[] = "With --server";
constexpr std::chrono::seconds kFirstAnswerTimeout{10};

// The first call, which also finds out soon whether anybody answers.
absl::StatusOr<v1::GetModelInfoResponse> FetchInfo(Stub& service) {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kFirstAnswerTimeout);
  v1::GetModelInfoResponse info;
  const grpc::Status status = service.GetModelInfo(&context, {}, &info);
  if (status.ok()) return info;
  if (status.error_code() == grpc::UNAUTHENTICATED) return At("--token-file", FromGrpc(status));
  if (status.error_code() == grpc::UNIMPLEMENTED) return Unavailable("it is no compute service");
  return Unavailable("the compute service is unavailable: {}", status.error_message());
}

absl::Status PrintReceipt(Stub& service, const json::object& request) {
  v1::GenerateRequest call;
  ASSIGN_OR_RETURN(*call.mutable_generation(), ReadRequest(request));
  grpc::ClientContext context;
  v1::GenerateResponse response;
  RETURN_IF_ERROR(FromGrpc(service.Generate(&context, call, &response)));
  ASSIGN_OR_RETURN(const auto receipts, ReceiptsOf(call.generation(), response));
  for (const json::object& receipt : receipts) RETURN_IF_ERROR(Print(WriteJson(receipt) + '\n'));
  return CutRepliesError(std::ranges::count_if(receipts, IsCutUnderConstraint));
}

std::string Describe(const v1::Summary& summary) {
  const auto speed = [](int token_count, double seconds) {
    return token_count > 0 && seconds > 0 ? fmt::format(" at {:.1f}/s", token_count / seconds) : "";
  };
  const int prompt_count = summary.usage().prompt_token_count();
  const int generated_count = summary.usage().generated_token_count();
  // The first token comes from the prefill, so it does not count for the decode speed.
  return fmt::format("prefill {} tokens{}, decode {} tokens{}, on {}, {}digest {}\n", prompt_count,
                     speed(prompt_count, summary.times().prefill_seconds()), generated_count,
                     speed(generated_count - 1, summary.times().decode_seconds()), summary.device(),
                     summary.seed() == 0 ? "" : fmt::format("seed {}, ", summary.seed()),
                     summary.digest());
}

// Shows reasoning on standard error, so that standard output holds the answer alone.
class ReasoningEcho {
 public:
  void Write(std::string_view text) {
    std::fwrite(text.data(), 1, text.size(), stderr);
    if (!text.empty()) is_in_line_ = text.back() != '\n';
  }
  void EndLine() { Write(is_in_line_ ? "\n" : ""); }

 private:
  bool is_in_line_ = false;
};

// Returns the exit status.
absl::StatusOr<int> PrintStream(Stub& service, const json::object& request) {
  v1::GenerateStreamRequest call;
  ASSIGN_OR_RETURN(*call.mutable_generation(), ReadRequest(request));
  grpc::ClientContext context;
  const auto reader = service.GenerateStream(&context, call);
  v1::Summary summary;
  absl::Status status;
  char last_byte = '\n';
  ReasoningEcho echo;
  for (v1::GenerateStreamResponse part; reader->Read(&part);) {
    const std::string& text = part.output().text();
    echo.Write(part.output().reasoning());
    if (!text.empty()) {
      echo.EndLine();
      last_byte = text.back();
    }
    if (part.has_summary()) summary = part.summary();
    status.Update(Print(text));
    if (!status.ok()) context.TryCancel();
  }
  echo.EndLine();
  status.Update(FromGrpc(reader->Finish()));
  if (last_byte != '\n') status.Update(Print("\n"));
  RETURN_IF_ERROR(status);

  std::fputs(Describe(summary).c_str(), stderr);
  if (summary.has_fallbacks()) {
    fmt::print(stderr,
               "redone in FP32: the head {} times for a close margin, and {} steps for overflow\n",
               summary.fallbacks().margin_count(), summary.fallbacks().overflow_count());
  }
  for (const std::string& keyword : summary.left_out()) spdlog::warn("not enforced: {}", keyword);
  if (summary.finish_reason() == v1::FINISH_REASON_STOP) return kExitDone;
  const v1::Generation& generation = call.generation();
  std::string flag =
      generation.max_tokens() == summary.max_tokens() ? "--max-tokens" : "--max-model-len";
  const bool has_reasoned = summary.usage().reasoning_token_count() > 0;
  if (has_reasoned) flag += " and --max-reasoning-tokens";
  if (summary.finish_reason() == v1::FINISH_REASON_FORCED_END) {
    spdlog::warn(
        "the budget of {} tokens was running out, so the ending was forced: the text is valid, "
        "but the model had not finished (see {})",
        summary.max_tokens(), flag);
  } else if (generation.has_constraint()) {
    spdlog::error(
        "1 constrained reply was cut short: the budget of {} tokens ran out before the "
        "model ended the text (see {}, and --forced-end)",
        summary.max_tokens(), flag);
  } else if (generation.max_tokens() != summary.max_tokens() || has_reasoned) {
    spdlog::warn("the budget of {} tokens ran out before the model ended the text (see {})",
                 summary.max_tokens(), flag);
  }
  return generation.has_constraint() ? kExitFailed : kExitDone;
}

}  // namespace

GenerateCommand::GenerateCommand(Command& command) : command_(command) {
  compute::AddModelFlag(command, host_.compute);
  command.AddText({"--server", "HOST:PORT", "A running compute service, in place of --model"},
                  server_);
  command.RequireOne({"--model", "--server"});
  command.AddText({"--prompt", "TEXT", "The user's message; without it, or as -, standard input"},
                  prompt_);
  command.AddText(
      {"--batch", "FILE", "Requests as JSON lines, or a CSV table; - is standard input"},
      batch_file_);
  command.AllowOne({"--prompt", "--batch"});
  command.AddText({"--system", "TEXT", "A system message"}, system_);
  command.AddSwitch({"--raw", "", "Give the model the prompt without the chat template"}, is_raw_);
  command.AddText(
      {"--date", "YYYY-MM-DD", "The date that the chat template sees; by default, today in UTC"},
      date_);
  command.AddSwitch({"--json", "", "Print a line of JSON in place of the text"}, prints_json_);

  command.SetExamples(
      {"lockstep generate --model HuggingFaceTB/SmolLM2-360M-Instruct --prompt 'Name a bird.'",
       "lockstep generate --model ./model --json-schema person.json < letter.txt",
       "lockstep generate --server 127.0.0.1:50051 --batch in.jsonl --out out.jsonl",
       "lockstep generate --model ./model --batch in.csv --prompt-template 'Translate: {text}' "
       "--out out.csv"});

  command.BeginGroup(kBatchGroup);
  command.AddText({"--prompt-template", "TEXT",
                   "The prompt for each row of a table, with its cells as {COLUMN}"},
                  batch_.table.prompt_template);
  command.AddText({"--encoding", "NAME", "The table's encoding, if it is not Unicode"},
                  batch_.table.encoding);
  command.AddText(
      {"--out", "FILE", "Write the results here, and resume from them; a table may go to a .csv"},
      batch_.output_file);
  command.AddNumber(
      {"--concurrency", "N", "Requests under way; by default, twice the server's batch"},
      batch_.max_call_count, 1, 1 << 16);
  command.AddNumber({"--retry-seconds", "S", "How long to retry while the server is full or away"},
                    batch_.retry_seconds, 0.0, 86'400.0);

  command.BeginGroup("Sampling");
  settings_.AddTo(command);
  command.AllowOne({"--forced-end", "--no-forced-end"});

  constraint_.AddTo(command);
  command.AllowOne(ConstraintFlags::Names());
  command.BeginGroup(kServerGroup);
  AddSecurityFlags(command, channel_.security);
  AddHostFlags(command, host_);
}

int GenerateCommand::Run() const {
  SetUpLogs(LogStyle::kCommand);
  HandleInterrupts();
  const absl::StatusOr<int> exit_status = Generate();
  return exit_status.ok() ? *exit_status : Conclude(exit_status.status());
}

absl::Status GenerateCommand::CheckUsage() const {
  for (const char* group : {kEngineGroup, kGrammarGroup}) {
    if (const std::optional<std::string> flag = command_.FindTyped(group); flag && !IsHosting()) {
      return InvalidArgument("{} cannot be used with --server: give it to the server", *flag);
    }
  }
  if (const std::optional<std::string> flag = command_.FindTyped(kBatchGroup); flag && !IsBatch()) {
    return InvalidArgument("{} needs --batch", *flag);
  }
  if (command_.IsTyped("--encoding") && batch_.table.prompt_template.empty())
    return InvalidArgument("--encoding needs --prompt-template");
  if (ReadsPrompt() && constraint_.Place() == "-") {
    return InvalidArgument(
        "standard input cannot be both the constraint and the prompt; give --prompt");
  }
  if (is_raw_ && command_.IsTyped("--system"))
    return InvalidArgument("--system cannot be used with --raw");
  if (const std::optional<std::string> flag = command_.FindTyped(kServerGroup);
      flag && IsHosting()) {
    return InvalidArgument("{} needs --server", *flag);
  }
  for (const char* flag :
       {"--logprobs", "--samples", "--prompt-logprobs", "--choice-probabilities"}) {
    if (!IsBatch() && command_.IsTyped(flag) && !prints_json_)
      return InvalidArgument("{} needs --json", flag);
  }
  if (!IsBatch() && command_.IsTyped("--choice-probabilities") && constraint_.choices.empty()) {
    return InvalidArgument("--choice-probabilities needs --choice");
  }
  ASSIGN_OR_RETURN(const json::value settings, settings_.Read());
  if (Member(settings, "max_tokens") == 0 && Member(settings, "prompt_logprobs").is_null()) {
    return InvalidArgument("--max-tokens 0 needs --prompt-logprobs");
  }
  if (date_) RETURN_IF_ERROR(At("--date", compute::CheckDate(*date_)));
  RETURN_IF_ERROR(At("--prompt", CheckUtf8(prompt_.value_or(""))));
  RETURN_IF_ERROR(At("--system", CheckUtf8(system_.value_or(""))));
  return absl::OkStatus();
}

absl::StatusOr<json::object> GenerateCommand::ReadDefaults() const {
  ASSIGN_OR_RETURN(json::object defaults, settings_.Read());
  ASSIGN_OR_RETURN(auto source, constraint_.Read(host_.grammar.limits, batch_file_));
  if (source) {
    // A model is slow to load, so check the constraint first. A remote server has its own limits,
    // so it checks for itself.
    if (IsHosting()) {
      const absl::Status status = grammar::Compile(*source, host_.grammar.limits).status();
      RETURN_IF_ERROR(At(constraint_.Place(), BlameRequest(status)));
    }
    AddConstraint(*source, defaults);
  }
  if (system_) defaults["system"] = *system_;
  if (date_) defaults["date"] = *date_;
  if (!prints_json_ && !IsBatch()) defaults.erase("n");  // Plain text has room for one sample.
  if (is_raw_) defaults["raw"] = true;
  if (constraint_.options.any_key_order) defaults["any_key_order"] = true;
  if (constraint_.options.lenient) defaults["lenient"] = true;
  if (constraint_.options.literal_schema) defaults["literal_schema"] = true;
  return defaults;
}

absl::StatusOr<std::string> GenerateCommand::ReadPrompt() const {
  if (!ReadsPrompt()) return *prompt_;
  std::string text;
  if (prompt_ || isatty(STDIN_FILENO) == 0) {
    ASSIGN_OR_RETURN(text, ReadTextFile(PathOf("-"), kMaxPromptSizeBytes));
  }
  RETURN_IF_ERROR(At("standard input", CheckUtf8(text)));
  // A file's last line end is no part of a message.
  for (const char end : {'\n', '\r'}) {
    if (!is_raw_ && text.ends_with(end)) text.pop_back();
  }
  if (text.empty())
    return InvalidArgument(
        "--prompt or --batch is required, or a prompt on standard input (see --help)");
  return text;
}

absl::StatusOr<int> GenerateCommand::Generate() const {
  RETURN_IF_ERROR(CheckUsage());
  ASSIGN_OR_RETURN(const json::object defaults, ReadDefaults());
  std::string prompt;
  std::unique_ptr<Batch> batch;
  if (IsBatch()) {
    BatchOptions options = batch_;
    if (IsHosting()) options.retry_seconds = 0;  // No server will come back.
    ASSIGN_OR_RETURN(batch, Batch::Open(batch_file_, defaults, options));
  } else {
    ASSIGN_OR_RETURN(prompt, ReadPrompt());
  }

  std::unique_ptr<Host> host;
  std::shared_ptr<grpc::Channel> channel;
  if (IsHosting()) {
    ASSIGN_OR_RETURN(host, Host::StartWithProgress(host_));
    channel = host->server().InProcessChannel();
  } else {
    ASSIGN_OR_RETURN(channel, At("--server", Connect(server_, channel_)));
  }
  Stub service(channel);
  ASSIGN_OR_RETURN(const v1::GetModelInfoResponse info,
                   At(IsHosting() ? host_.compute.model : server_, FetchInfo(service)));
  if (batch) return Conclude(batch->Run(service, info));

  json::object line;
  line["prompt"] = prompt;
  const json::object request = WithDefaults(line, defaults);
  return prints_json_ ? Conclude(PrintReceipt(service, request)) : PrintStream(service, request);
}

}  // namespace lockstep
