#include "cli/receipt_file.h"

#include <spdlog/spdlog.h>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "cli/batch_file.h"
#include "cli/constraint_flags.h"
#include "cli/request_json.h"
#include "common/base/file.h"
#include "common/base/json_access.h"
#include "common/base/json_fields.h"
#include "common/base/json_string_tracker.h"
#include "compute_service/api/receipt.h"

namespace lockstep {
namespace {

template <typename T>
absl::StatusOr<T> Required(const json::object& fields, std::string_view name) {
  const json::value* value = Find(fields, name);
  if (value == nullptr) return InvalidArgument("this is no receipt: it lacks \"{}\"", name);
  return At(name, As<T>(*value));
}

absl::Status ReadDefaults(Receipt& receipt) {
  const json::object& fields = receipt.fields;
  compute::RequestDefaults& defaults = receipt.defaults;
  RETURN_IF_ERROR(ReadInto(fields, "date", defaults.date));
  RETURN_IF_ERROR(ReadInto(fields, "forced_end", defaults.forces_end));
  RETURN_IF_ERROR(ReadInto(fields, "strips_leading_space", defaults.strips_leading_space));
  const json::value* sampling = Find(fields, "sampling");
  if (sampling == nullptr || !sampling->is_object()) {
    return InvalidArgument("this is no receipt: it lacks the object \"sampling\"");
  }
  ASSIGN_OR_RETURN(defaults.sampling,
                   At("sampling", compute::ReadSampling(sampling->get_object())));
  return absl::OkStatus();
}

absl::Status ReadRecorded(Receipt& receipt) {
  RETURN_IF_ERROR(Required<std::vector<int>>(receipt.fields, "prompt_token_ids").status());
  const json::value* constraint = Find(receipt.fields, "constraint");
  json::object line =
      constraint != nullptr && constraint->is_object() ? constraint->get_object() : json::object();
  line.erase("reading_version");
  line["prompt_token_ids"] = receipt.fields.at("prompt_token_ids");
  ASSIGN_OR_RETURN(receipt.recorded, At("constraint", ReadRequest(line)));
  if (constraint == nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(const int version, At("constraint: reading_version",
                                         As<int>(Member(*constraint, "reading_version"))));
  receipt.recorded.mutable_constraint()->set_reading_version(version);
  return absl::OkStatus();
}

absl::Status ReadFields(Receipt& receipt) {
  const json::object& fields = receipt.fields;
  ASSIGN_OR_RETURN(receipt.version, Required<int>(fields, "receipt_version"));
  if (receipt.version < 1 || receipt.version > compute::kReceiptVersion) {
    return InvalidArgument("the receipt has version {}, but this Lockstep reads only 1 to {}",
                           receipt.version, compute::kReceiptVersion);
  }
  for (const char* name : {"text", "digest", "finish_reason"}) {
    RETURN_IF_ERROR(Required<std::string>(fields, name).status());
  }
  ASSIGN_OR_RETURN(const auto fingerprint, Required<std::string>(fields, "fingerprint"));
  const std::vector<std::string> parts = absl::StrSplit(fingerprint, ':');
  if (parts.size() == 4 && parts[2].starts_with("kv-")) {
    receipt.precision = parts[1];
    receipt.kv_type = parts[2].substr(3);
  }
  RETURN_IF_ERROR(Read<double>(fields, "margin", [&](double gap) { receipt.margin = gap; }));

  const json::value* request = Find(fields, "request");
  if (request == nullptr || !request->is_object()) {
    return InvalidArgument("this is no receipt: it lacks the object \"request\"");
  }
  compute::v1::Generation& generation = receipt.generation;
  ASSIGN_OR_RETURN(generation, At("request", ReadRequest(request->get_object())));
  ASSIGN_OR_RETURN(const auto seed, Required<uint64_t>(fields, "seed"));
  ASSIGN_OR_RETURN(const int budget, Required<int>(fields, "max_tokens"));
  ASSIGN_OR_RETURN(const auto tokens, Required<std::vector<int>>(fields, "token_ids"));
  if (generation.has_n())
    return InvalidArgument("request: a receipt is of one sample, and has no n");
  if (!generation.has_seed()) generation.set_seed(seed);
  if (!generation.has_max_tokens() ||
      (Member(fields, "capped_by_context") == true && budget < generation.max_tokens()))
    generation.set_max_tokens(budget);
  generation.mutable_expected_token_ids()->Add(tokens.begin(), tokens.end());
  if (receipt.version == 1) return absl::OkStatus();
  RETURN_IF_ERROR(ReadDefaults(receipt));
  return ReadRecorded(receipt);
}

size_t MemberCount(const json::value& value) {
  size_t count = 0;
  if (const json::object* object = value.if_object()) {
    for (const auto& member : *object) count += 1 + MemberCount(member.value());
  } else if (const json::array* array = value.if_array()) {
    for (const json::value& item : *array) count += MemberCount(item);
  }
  return count;
}

// JSON parsers differ on which value of a repeated key counts, so another reader could trust a
// value that was never verified.
absl::Status CheckKeysAreUnique(std::string_view text, const json::value& parsed) {
  size_t colon_count = 0;
  JsonStringTracker strings;
  for (const char byte : text) {
    if (!strings.Take(byte) && byte == ':') ++colon_count;
  }
  if (colon_count == MemberCount(parsed)) return absl::OkStatus();
  return InvalidArgument("an object repeats a key, which no receipt does");
}

absl::Status Add(std::string place, const json::value& value, std::vector<Receipt>& receipts) {
  if (!value.is_object()) return At(place, Expected("a receipt", value));
  Receipt receipt = {.place = std::move(place), .fields = value.get_object()};
  if (receipt.fields.contains("error") && !receipt.fields.contains("text")) {
    spdlog::warn("{}: this request had failed, so there is nothing to verify", receipt.place);
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(At(receipt.place, ReadFields(receipt)));
  receipts.push_back(std::move(receipt));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Receipt>> ParseReceipts(std::string_view text) {
  std::vector<Receipt> receipts;
  const absl::StatusOr<json::value> whole = ParseJson(text);
  if (whole.ok()) RETURN_IF_ERROR(CheckKeysAreUnique(text, *whole));
  if (!whole.ok()) {
    std::string first(LineReader(text).Next().value_or(""));
    absl::StripAsciiWhitespace(&first);
    if (first == "{" || first == "[") return whole.status();  // It is indented.
    LineReader reader(text);
    while (const std::optional<std::string_view> line = reader.Next()) {
      const std::string place = fmt::format("line {}", reader.line_number());
      ASSIGN_OR_RETURN(const json::object fields, At(place, ParseBatchLine(*line)));
      RETURN_IF_ERROR(At(place, CheckKeysAreUnique(*line, fields)));
      RETURN_IF_ERROR(Add(place, fields, receipts));
    }
  } else if (whole->is_array()) {
    for (int number = 0; const json::value& item : whole->get_array()) {
      RETURN_IF_ERROR(Add(fmt::format("item {}", ++number), item, receipts));
    }
  } else {
    RETURN_IF_ERROR(Add("line 1", *whole, receipts));
  }
  if (receipts.empty()) return InvalidArgument("there is no receipt");
  return receipts;
}

}  // namespace

absl::StatusOr<std::vector<Receipt>> ReadReceipts(const std::string& file) {
  ASSIGN_OR_RETURN(const std::string text, ReadTextFile(PathOf(file), kMaxBatchSizeBytes));
  return At(file, ParseReceipts(text));
}

}  // namespace lockstep
