#include "common/hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <map>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace lockstep {
namespace {

constexpr long kMaxRedirectCount = 10;
constexpr size_t kMaxReasonSizeBytes = 200;
constexpr char kDelayKey[] = "lockstep/delay_seconds";

struct Transfer {
  std::unique_ptr<CURL, void (*)(CURL*)> curl{curl_easy_init(), curl_easy_cleanup};
  const BodySink* sink = nullptr;
  uint64_t asked_offset = 0;
  uint64_t received_bytes = 0;
  absl::Status sink_status;
  std::string error_body;

  long HttpStatus() const {
    long status = 0;
    curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &status);
    return status;
  }

  std::string_view Header(const char* name) const {
    curl_header* header = nullptr;
    const bool found =
        curl_easy_header(curl.get(), name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK;
    return found ? header->value : "";
  }
};

size_t Receive(char* data, size_t /*item_size*/, size_t size, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  const long status = transfer.HttpStatus();
  if (status != 200 && status != 206) {
    transfer.error_body.append(data, size);
    return transfer.error_body.size() < kMaxReasonSizeBytes ? size : 0;
  }
  const uint64_t start = status == 206 ? transfer.asked_offset : 0;
  transfer.sink_status = (*transfer.sink)(start + transfer.received_bytes, {data, size});
  transfer.received_bytes += size;
  return transfer.sink_status.ok() ? size : 0;
}

// The status with the server's own words, made safe for a terminal.
std::string Reason(const Transfer& transfer) {
  std::string words(transfer.Header("X-Error-Message"));
  if (words.empty() && !transfer.error_body.starts_with('<')) words = transfer.error_body;
  words.resize(std::min(words.size(), kMaxReasonSizeBytes));
  std::erase_if(words, [](char byte) { return !absl::ascii_isprint(byte); });
  return fmt::format("HTTP {}{}{}", transfer.HttpStatus(), words.empty() ? "" : ": ", words);
}

// Retry-After has seconds or a date. RateLimit has items such as `"api";r=0;t=55`, where r is what
// is left of a quota and t the time until it is renewed.
std::optional<int64_t> DelaySeconds(const Transfer& transfer) {
  int64_t seconds = 0;
  const std::string after(transfer.Header("Retry-After"));
  if (absl::SimpleAtoi(after, &seconds)) return seconds;
  if (const time_t date = curl_getdate(after.c_str(), nullptr); date > 0) {
    return date - std::time(nullptr);
  }
  const std::string limits(transfer.Header("RateLimit"));
  for (const auto item : absl::StrSplit(limits, ',')) {
    std::map<std::string, std::string> fields;
    for (const auto field : absl::StrSplit(item, absl::ByAnyChar("; "))) {
      fields.insert(std::pair<std::string, std::string>(absl::StrSplit(field, '=')));
    }
    if (fields["r"] == "0" && absl::SimpleAtoi(fields["t"], &seconds)) return seconds;
  }
  return std::nullopt;
}

absl::Status Refusal(const HubOptions& options, const Transfer& transfer) {
  const long status = transfer.HttpStatus();
  const std::string_view code = transfer.Header("X-Error-Code");
  if (code == "GatedRepo") {
    return Error(absl::StatusCode::kPermissionDenied,
                 "the model is gated: accept its terms on its page at {}, and set HF_TOKEN to a "
                 "token of that account",
                 options.endpoint);
  }
  if (code == "RevisionNotFound") return NotFound("the model has no such revision");
  if (code == "EntryNotFound") return NotFound("the hub has no such file");
  // A CDN refuses a signed address that has run out, and the hub gives a new one on the next try.
  const char* last_url = "";
  curl_easy_getinfo(transfer.curl.get(), CURLINFO_EFFECTIVE_URL, &last_url);
  if (status == 403 && !std::string_view(last_url).starts_with(options.endpoint + "/")) {
    return Unavailable("the server that {} redirects to answered {}", options.endpoint,
                       Reason(transfer));
  }
  if (const auto seconds = DelaySeconds(transfer); seconds && (status == 429 || status == 503)) {
    absl::Status error = Unavailable("{} answered {}, and asks to wait {} s", options.endpoint,
                                     Reason(transfer), *seconds);
    error.SetPayload(kDelayKey, absl::Cord(absl::string_view(std::to_string(*seconds))));
    return error;
  }
  // A hub does not tell a private model from one that does not exist.
  if (status == 401 || status == 403 || status == 404) {
    return NotFound(
        "there is no such folder, and {} offers no such model ({}); check the spelling, and "
        "HF_TOKEN if the model is private",
        options.endpoint, Reason(transfer));
  }
  const bool passing = status >= 500 || status == 408 || status == 429;
  return Error(passing ? absl::StatusCode::kUnavailable : absl::StatusCode::kFailedPrecondition,
               "{} answered {}", options.endpoint, Reason(transfer));
}

// The address in `<address>; rel="next"`.
std::string NextPage(std::string_view links) {
  const size_t close = links.find(R"(>; rel="next")");
  const size_t open = links.rfind('<', close);
  if (close == std::string_view::npos || open == std::string_view::npos) return "";
  return std::string(links.substr(open + 1, close - open - 1));
}

}  // namespace

absl::StatusOr<std::string> HttpGet(const HubOptions& options, const std::string& url,
                                    uint64_t offset, const BodySink& sink) {
  Transfer transfer{.sink = &sink, .asked_offset = offset};
  CURL* curl = transfer.curl.get();
  if (curl == nullptr) return Unavailable("libcurl does not start");
  std::array<char, CURL_ERROR_SIZE> error = {};
  const auto timeout_seconds = static_cast<long>(options.stall_timeout.count());
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "lockstep");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, kMaxRedirectCount);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, timeout_seconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, timeout_seconds);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, long{1} << 19);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Receive);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, error.data());
  if (!options.ca_file.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, options.ca_file.c_str());
  if (offset > 0) curl_easy_setopt(curl, CURLOPT_RANGE, fmt::format("{}-", offset).c_str());
  // libcurl drops the token at a redirect to another scheme, host or port.
  if (!options.token.empty() && url.starts_with(options.endpoint + "/")) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, options.token.c_str());
  }

  const CURLcode result = curl_easy_perform(curl);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, nullptr);
  RETURN_IF_ERROR(transfer.sink_status);
  const long status = transfer.HttpStatus();
  if (status >= 400 || (result == CURLE_OK && status != 200 && status != 206)) {
    return Refusal(options, transfer);
  }
  if (result != CURLE_OK) {
    return Unavailable("the connection to {} failed: {}", options.endpoint,
                       error[0] == '\0' ? curl_easy_strerror(result) : error.data());
  }
  return NextPage(transfer.Header("Link"));
}

std::optional<std::chrono::seconds> AskedDelay(const absl::Status& error) {
  const auto seconds = error.GetPayload(kDelayKey);
  if (!seconds) return std::nullopt;
  return std::chrono::seconds(std::stoll(std::string(*seconds)));
}

std::string EscapeForUrl(std::string_view text, std::string_view keep) {
  std::string escaped;
  for (const char byte : text) {
    const bool plain = absl::ascii_isalnum(byte) || std::ranges::count(keep, byte) > 0 ||
                       std::ranges::count(std::string_view("-._~"), byte) > 0;
    escaped += plain ? std::string(1, byte) : fmt::format("%{:02X}", static_cast<uint8_t>(byte));
  }
  return escaped;
}

}  // namespace lockstep
