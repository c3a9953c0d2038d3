#include "cli/verify.h"

#include "cli/output.h"
#include "cli/replay.h"
#include "common/base/json_access.h"
#include "common/base/json_fields.h"
#include "common/program/process.h"
#include "compute_service/api/receipt.h"
#include "compute_service/engine/devices.h"
#include "grammar_service/grammar/source.h"

namespace lockstep {
namespace {

namespace v1 = compute::v1;

// All that a replay must give again. Times and counts of work may differ.
constexpr std::array kCheckedFields = {"text",
                                       "reasoning",
                                       "tool_calls",
                                       "finish_reason",
                                       "digest",
                                       "seed",
                                       "max_tokens",
                                       "prompt_token_count",
                                       "reasoning_token_count",
                                       "logprobs",
                                       "top_logprobs",
                                       "forced_token_count",
                                       "left_out",
                                       "prompt_logprobs",
                                       "prompt_top_logprobs",
                                       "choice_probabilities"};

// The fields that record what the server filled in.
constexpr std::array kResolvedFields = {
    "date",       "sampling",        "forced_end", "may_open_thinking", "strips_leading_space",
    "constraint", "prompt_token_ids"};

struct Verdict {
  std::string_view word;
  std::string details;
};

bool IsExact(std::string_view precision) { return precision != "bf16" && precision != "fp16"; }

// The value is quoted, so that a receipt cannot inject lines into the report.
std::string Shown(const json::object& fields, std::string_view name) {
  const json::value* value = Find(fields, name);
  return value == nullptr ? "none" : Excerpt(WriteJson(*value), 200);
}

Verdict WrongModel(const Receipt& receipt, const v1::GetModelInfoResponse& info) {
  return {"WRONG MODEL",
          fmt::format("the answer was not checked\n"
                      "  the receipt: {}, revision {}, fingerprint {}\n"
                      "  this model:  \"{}\", revision {}, fingerprint \"{}\"",
                      Shown(receipt.fields, "model"), Shown(receipt.fields, "revision"),
                      Shown(receipt.fields, "fingerprint"), info.name(),
                      info.revision().empty() ? "none" : '"' + info.revision() + '"',
                      info.fingerprint())};
}

// A model may be served under any name, so only its fingerprint is checked.
std::string NoteOnName(const Receipt& receipt, const v1::GetModelInfoResponse& info) {
  const auto differs = [&](std::string_view name, std::string_view ours) {
    const json::value* theirs = Find(receipt.fields, name);
    return theirs != nullptr && (!theirs->is_string() || StringOf(*theirs) != ours);
  };
  if (!differs("model", info.name()) && !differs("revision", info.revision())) return "";
  return fmt::format("; by \"{}\", which the receipt calls {}, revision {}", info.name(),
                     Shown(receipt.fields, "model"), Shown(receipt.fields, "revision"));
}

std::string TokenDifference(const Receipt& receipt, const v1::Output& output) {
  const auto& claimed = receipt.generation.expected_token_ids();
  const auto& chosen = output.token_ids();
  const auto [ours, theirs] = std::ranges::mismatch(chosen, claimed);
  if (ours == chosen.end() && theirs == claimed.end()) return "";
  return fmt::format(
      "\n  token_ids[{}] is the first that the model would not have chosen: the receipt has {}, "
      "the model {}",
      ours - chosen.begin(), theirs == claimed.end() ? "ended" : std::to_string(*theirs),
      ours == chosen.end() ? "has ended" : fmt::format("chooses {}", *ours));
}

std::string FieldDifference(const char* name, const json::object& claimed,
                            const json::object& replayed, std::string_view source = "the model") {
  const json::value* theirs = Find(claimed, name);
  const json::value* ours = Find(replayed, name);
  if (theirs == nullptr && ours == nullptr) return "";
  if (theirs != nullptr && ours != nullptr && AreEqual(*theirs, *ours)) return "";
  std::string difference = fmt::format("\n  {}: the receipt has {}, {} gives {}", name,
                                       Shown(claimed, name), source, Shown(replayed, name));
  if (theirs != nullptr && ours != nullptr && theirs->is_string()) {
    const std::string_view text = StringOf(*theirs);
    const auto offset = std::ranges::mismatch(text, StringOf(*ours)).in1 - text.begin();
    difference += fmt::format("; they part at byte {}", offset);
  }
  return difference;
}

std::string Differences(const Receipt& receipt, const Replayed& replay) {
  std::string differences = TokenDifference(receipt, replay.sample.output());
  if (differences.empty()) {
    const json::object replayed =
        ParseJson(replay.sample.summary().receipt()).value_or(json::object()).as_object();
    for (const char* name : kCheckedFields)
      differences += FieldDifference(name, receipt.fields, replayed);
  }
  // Otherwise a true output could be passed off as the answer to another request. Only the version
  // that this release writes has this release's prompts and defaults.
  if (receipt.version != compute::kReceiptVersion) return differences;
  for (const char* name : kResolvedFields) {
    differences += FieldDifference(name, receipt.fields, replay.resolved_fields, "its request");
  }
  return differences;
}

Verdict JudgeReplay(compute::Generator& generator, const Receipt& receipt, int given_ending_count) {
  const absl::StatusOr<Replayed> replay = ReplayReceipt(generator, receipt, {given_ending_count});
  if (!replay.ok()) {
    return {"NOT VERIFIED", fmt::format("the replay failed: {}", Message(replay.status()))};
  }
  std::string differences = Differences(receipt, *replay);
  if (differences.empty()) {
    return {"verified",
            fmt::format("{} tokens, {}, digest {}", replay->sample.output().token_ids_size(),
                        compute::NameOf(replay->sample.summary().finish_reason()),
                        replay->sample.summary().digest())};
  }
  if (!IsExact(receipt.precision)) {
    differences += fmt::format("\n  {} is not an exact mode, so a true receipt may differ too",
                               receipt.precision);
  }
  return {"WRONG ANSWER", "the model is the receipt's, but the output is not" + differences};
}

// For a receipt from an older release, whose endings may differ from this release's: how many
// tokens were forced. Otherwise 0.
int OlderForcedCount(const Receipt& receipt) {
  const json::value* count = Find(receipt.fields, "forced_token_count");
  const bool is_older = receipt.version == 1 ||
                        receipt.recorded.constraint().reading_version() < grammar::kReadingVersion;
  return is_older && count != nullptr ? As<int>(*count).value_or(0) : 0;
}

Verdict Judge(compute::Generator& generator, const Receipt& receipt) {
  const v1::GetModelInfoResponse info = generator.model().Describe();
  if (StringOf(receipt.fields.at("fingerprint")) != info.fingerprint()) {
    return WrongModel(receipt, info);
  }
  Verdict verdict = JudgeReplay(generator, receipt, 0);
  if (const int count = OlderForcedCount(receipt); verdict.word != "verified" && count > 0) {
    if (Verdict given = JudgeReplay(generator, receipt, count); given.word == "verified") {
      verdict = std::move(given);
      verdict.details += fmt::format(
          "; the last {} tokens are an older release's forced ending, which was checked for "
          "validity and digest, but not chosen again",
          count);
    }
  }
  if (verdict.word == "verified") verdict.details += NoteOnName(receipt, info);
  return verdict;
}

}  // namespace

VerifyCommand::VerifyCommand(Command& command) : command_(command) {
  compute::AddModelFlag(command, host_.compute);
  command.RequireOne({"--model"});
  command.AddText(
      {"FILE", "FILE", "Receipts, as `generate --json` prints them; - is standard input"}, file_);
  AddHostFlags(command, host_);
}

int VerifyCommand::Run() const {
  SetUpLogs(LogStyle::kCommand);
  HandleInterrupts();
  return Conclude(Verify());
}

HostOptions VerifyCommand::OptionsFor(const Receipt& receipt) const {
  HostOptions options = host_;
  compute::EngineOptions& engine = options.compute.engine;
  if (!compute::NamesArithmetic(receipt.precision, receipt.kv_type)) return options;
  if (!command_.IsTyped("--precision")) engine.precision = receipt.precision;
  if (!command_.IsTyped("--kv-type")) engine.kv_type = receipt.kv_type;
  if (!command_.IsTyped("--margin")) engine.margin = receipt.margin;
  if (engine.device == "auto" && compute::IsForAnotherGpu(engine.precision)) engine.device = "cpu";
  return options;
}

absl::Status VerifyCommand::Verify() const {
  if (file_.empty()) return InvalidArgument("FILE is missing: name a file of receipts");
  ASSIGN_OR_RETURN(const std::vector<Receipt> receipts, ReadReceipts(file_));
  const auto arithmetic = [](const HostOptions& options) {
    const compute::EngineOptions& engine = options.compute.engine;
    return std::tuple(engine.precision, engine.kv_type, engine.margin);
  };
  std::unique_ptr<Host> host;
  HostOptions hosted;
  int failure_count = 0;
  for (const Receipt& receipt : receipts) {
    if (const HostOptions options = OptionsFor(receipt);
        host == nullptr || arithmetic(options) != arithmetic(hosted)) {
      host = nullptr;  // Unload first, so that two models are never in memory together.
      hosted = options;
      ASSIGN_OR_RETURN(host, Host::StartWithProgress(hosted));
    }
    const Verdict verdict = Judge(host->generator(), receipt);
    if (verdict.word != "verified") ++failure_count;
    const std::string id =
        Find(receipt.fields, "id") != nullptr ? ", id " + Shown(receipt.fields, "id") : "";
    RETURN_IF_ERROR(
        Print(fmt::format("{}{}: {}: {}\n", receipt.place, id, verdict.word, verdict.details)));
  }
  if (failure_count == 0) return absl::OkStatus();
  return Error(absl::StatusCode::kAborted, "{} of {} receipts did not verify", failure_count,
               receipts.size());
}

}  // namespace lockstep
