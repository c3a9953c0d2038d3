#include "common/program/logs.h"

#include <spdlog/async.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include "common/base/utf8.h"

namespace lockstep {
namespace {

// The logger of records is named for how they are written.
constexpr char kTextRecords[] = "text records";
constexpr char kJsonRecords[] = "json records";

// The members of a line's object from `message` on. A record brings them ready.
class JsonMembers final : public spdlog::custom_flag_formatter {
 public:
  void format(const spdlog::details::log_msg& line, const std::tm&,
              spdlog::memory_buf_t& out) override {
    std::string text(line.payload.data(), line.payload.size());
    if (line.logger_name != kJsonRecords) {
      text = "\"message\":" + WriteJson(json::string(ReplaceInvalidUtf8(text)));
    }
    out.append(text.data(), text.data() + text.size());
  }

  std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<JsonMembers>();
  }
};

}  // namespace

void SetUpLogs(LogStyle style) {
  spdlog::set_default_logger(spdlog::stderr_logger_mt("lockstep"));
  if (style == LogStyle::kCommand) {
    spdlog::set_pattern("%l: %v");
    return spdlog::set_level(spdlog::level::warn);
  }
  const bool is_json = style == LogStyle::kServerJson;
  spdlog::create_async_nb<spdlog::sinks::stderr_sink_mt>(is_json ? kJsonRecords : kTextRecords);
  auto formatter = std::make_unique<spdlog::pattern_formatter>();
  formatter->add_flag<JsonMembers>('*').set_pattern(
      is_json ? R"({"time":"%Y-%m-%dT%H:%M:%S.%e%z","level":"%l",%*})"
              : "%Y-%m-%dT%H:%M:%S.%e%z %l: %v");
  spdlog::set_formatter(std::move(formatter));
}

bool LogsRecords() { return spdlog::default_logger_raw()->should_log(spdlog::level::info); }

void LogRecord(std::string_view message, const json::object& fields) {
  if (const auto logger = spdlog::get(kJsonRecords)) {
    json::object whole = {{"message", message}};
    whole.insert(fields.begin(), fields.end());
    const std::string text = WriteJson(whole);
    return logger->info("{}", std::string_view(text).substr(1, text.size() - 2));
  }
  std::string text(message);
  for (const auto& field : fields) {
    const json::value& value = field.value();
    text += fmt::format(" {}={}", std::string_view(field.key()),
                        value.is_string() ? std::string(value.get_string()) : WriteJson(value));
  }
  if (const auto logger = spdlog::get(kTextRecords)) logger->info("{}", text);
}

}  // namespace lockstep
