#include "cli/check_batch.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <fstream>
#include <utility>
#include <vector>

#include "cli/batch_file.h"
#include "cli/batch_reader.h"
#include "cli/output.h"
#include "cli/request_json.h"
#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/utf8.h"
#include "common/hub/hub.h"
#include "common/tokens/tokenizer.h"
#include "grammar_service/frontend/compile.h"
#include "grammar_service/mask/matcher.h"

namespace lockstep {
namespace {

using grammar::Matcher;

struct Row {
  grammar::ConstraintSource source;
  std::vector<std::string> texts;
};

struct Timings {
  double compile_us = 0;
  json::array mask_us;
};

double MicrosecondsSince(Clock::time_point start) {
  return std::round(std::chrono::duration<double, std::nano>(Clock::now() - start).count()) / 1000;
}

absl::Status AppendStrings(const json::object& row, std::string_view key,
                           std::vector<std::string>& texts) {
  const json::value* list = Find(row, key);
  if (list == nullptr) return absl::OkStatus();
  if (!list->is_array() || !std::ranges::all_of(list->get_array(), &json::value::is_string)) {
    return InvalidArgument("\"{}\" must be an array of strings", key);
  }
  for (const json::value& text : list->get_array()) texts.emplace_back(text.get_string());
  return absl::OkStatus();
}

absl::StatusOr<Row> ReadRow(const json::object& object, const grammar::CompileOptions& options) {
  Row row;
  ASSIGN_OR_RETURN(row.source, ReadConstraint(object, options));
  for (const std::string_view key : {"accept", "reject", "dead"}) {
    RETURN_IF_ERROR(AppendStrings(object, key, row.texts));
  }
  return row;
}

// Returns null for an empty name, in which case each byte is a token.
absl::StatusOr<std::shared_ptr<const Tokenizer>> LoadTokenizer(const std::string& name) {
  if (name.empty()) return nullptr;
  std::error_code ignored;
  if ((std::filesystem::exists(name, ignored) && !std::filesystem::is_directory(name, ignored)) ||
      name.ends_with(".json") || name.ends_with(".tiktoken")) {
    return Tokenizer::Load(name);
  }
  ASSIGN_OR_RETURN(const ModelLocation location, ResolveModel(name, ModelFiles::kTokenizer));
  return Tokenizer::Load(location.path);
}

class Judge {
 public:
  Judge(const CheckOptions& options, std::shared_ptr<const Tokenizer> tokenizer)
      : options_(options),
        tokenizer_(std::move(tokenizer)),
        index_(grammar::VocabularyIndex::Create(
            tokenizer_ ? tokenizer_->vocabulary() : Vocabulary::OfBytes(), options.limits)),
        buffer_(index_->vocabulary().token_count()) {}

  absl::StatusOr<json::array> Verdicts(const json::object& object, Timings& timings) {
    ASSIGN_OR_RETURN(const Row row, ReadRow(object, options_.batch_options));
    const Clock::time_point start = Clock::now();
    const absl::StatusOr<Matcher> matcher = Begin(row.source);
    timings.compile_us = MicrosecondsSince(start);
    RETURN_IF_ERROR(matcher.status());
    json::array verdicts;
    for (const std::string& text : row.texts) {
      ASSIGN_OR_RETURN(const std::string_view verdict, Verdict(text, *matcher, timings));
      verdicts.emplace_back(verdict);
    }
    if (timings.mask_us.empty()) RETURN_IF_ERROR(Verdict("", *matcher, timings).status());
    return verdicts;
  }

 private:
  absl::StatusOr<Matcher> Begin(const grammar::ConstraintSource& source) const {
    ASSIGN_OR_RETURN(auto compiled, grammar::Compile(source, options_.limits));
    return Matcher::Create(std::move(compiled), index_);
  }

  absl::StatusOr<std::vector<TokenId>> Encode(std::string_view text) const {
    if (tokenizer_ != nullptr) return EncodeWithTags(text);
    std::vector<TokenId> tokens;
    for (const char byte : text) tokens.push_back(static_cast<uint8_t>(byte));
    return tokens;
  }

  // A model writes an added token such as `<think>` whole, and a grammar may name it.
  absl::StatusOr<std::vector<TokenId>> EncodeWithTags(std::string_view text) const {
    std::vector<TokenId> tokens;
    const auto add_text = [&](std::string_view part) -> absl::Status {
      ASSIGN_OR_RETURN(const std::vector<TokenId> own, tokenizer_->EncodeVerbatim(part));
      tokens.insert(tokens.end(), own.begin(), own.end());
      return absl::OkStatus();
    };
    for (size_t open = text.find('<'); open != std::string_view::npos;) {
      const std::string_view tag = text.substr(open, text.find_first_of("<>", open + 1) + 1 - open);
      const auto added = tokenizer_->added_tokens().find(tag);
      if (added == tokenizer_->added_tokens().end() ||
          tokenizer_->vocabulary()->kind(added->second) != TokenKind::kText) {
        open = text.find('<', open + 1);
        continue;
      }
      RETURN_IF_ERROR(add_text(text.substr(0, open)));
      tokens.push_back(added->second);
      text.remove_prefix(open + tag.size());
      open = text.find('<');
    }
    RETURN_IF_ERROR(add_text(text));
    return tokens;
  }

  absl::StatusOr<std::string_view> Verdict(std::string_view text, Matcher matcher,
                                           Timings& timings) {
    const absl::StatusOr<std::vector<TokenId>> tokens = Encode(text);
    if (!tokens.ok()) return "rejected";  // No model with this vocabulary can write it.
    RETURN_IF_ERROR(FillBuffer(matcher, Clock::now(), timings));
    for (const TokenId token : *tokens) {
      if (!buffer_.Allows(token)) return "rejected";
      const Clock::time_point start = Clock::now();
      ASSIGN_OR_RETURN(const bool taken, matcher.Advance(token));
      if (!taken)
        return Error(absl::StatusCode::kInternal, "token {} is allowed, but refused", token);
      RETURN_IF_ERROR(FillBuffer(matcher, start, timings));
    }
    return buffer_.Allows(index_->vocabulary().end_tokens()[0]) ? "complete" : "prefix";
  }

  absl::Status FillBuffer(const Matcher& matcher, Clock::time_point start, Timings& timings) {
    RETURN_IF_ERROR(matcher.FillMask(buffer_.mutable_words()));
    timings.mask_us.emplace_back(MicrosecondsSince(start));
    return absl::OkStatus();
  }

  const CheckOptions& options_;
  std::shared_ptr<const Tokenizer> tokenizer_;
  std::shared_ptr<const grammar::VocabularyIndex> index_;
  TokenMask buffer_;
};

json::object JudgeLine(std::string_view line, int64_t line_number, Judge& judge, Timings& timings) {
  json::object result = {{"id", nullptr}};
  const absl::StatusOr<json::object> row =
      At(fmt::format("row {}", line_number), ParseBatchLine(line));
  if (const json::value* id = row.ok() ? Find(*row, "id") : nullptr) result["id"] = *id;
  absl::StatusOr<json::array> verdicts = row.ok() ? judge.Verdicts(*row, timings) : row.status();
  if (verdicts.ok()) {
    result["verdicts"] = *std::move(verdicts);
  } else {
    result["error"] = ReplaceInvalidUtf8(Message(verdicts.status()));
  }
  return result;
}

}  // namespace

absl::Status CheckBatch(const CheckOptions& options) {
  if (std::error_code ignored;
      std::filesystem::equivalent(options.batch_file, options.timings_file, ignored)) {
    return InvalidArgument("{}: --timings would overwrite the batch",
                           options.timings_file.string());
  }
  ASSIGN_OR_RETURN(const auto batch, BatchReader::Open(options.batch_file));
  ASSIGN_OR_RETURN(auto tokenizer, LoadTokenizer(options.vocabulary));
  Judge judge(options, std::move(tokenizer));
  std::ofstream timings_file;
  if (!options.timings_file.empty()) timings_file.open(options.timings_file);

  batch->Start();
  for (auto line = batch->Next(); line && timings_file.good(); line = batch->Next()) {
    Timings timings;
    const json::object result = JudgeLine(line->text, line->number, judge, timings);
    RETURN_IF_ERROR(Print(WriteJson(result) + '\n'));
    if (!timings_file.is_open()) continue;
    timings_file << WriteJson(json::object{{"id", result.at("id")},
                                           {"compile_us", timings.compile_us},
                                           {"mask_us", std::move(timings.mask_us)}})
                 << '\n'
                 << std::flush;
  }
  if (timings_file.good()) return batch->status();
  return InvalidArgument("{}: the file cannot be written", options.timings_file.string());
}

}  // namespace lockstep
