#include "grammar_service/server/options.h"

#include "grammar_service/grammar/limit_fields.h"

namespace lockstep::grammar {
namespace {

constexpr int64_t kNone = 0;
constexpr int64_t kOne = 1;
constexpr int kMaxThreadCount = 1024;

}  // namespace

void AddLimitFlags(Command& command, Limits& limits) {
  for (const LimitField& field : kLimitFields) {
    command.AddNumber({std::string(field.flag), "N", std::string(field.help)}, limits.*field.member,
                      field.least, field.most);
  }
}

void AddServiceFlags(Command& command, ServiceOptions& options) {
  AddLimitFlags(command, options.limits);
  command.AddNumber({"--compile-threads", "N", "Grammars that compile at once"},
                    options.compile_thread_count, 1, kMaxThreadCount);
  command.AddNumber(
      {"--large-compile-threads", "N", "Large grammars that compile at once, besides"},
      options.large_compile_thread_count, 1, kMaxThreadCount);
  command.AddNumber({"--mask-threads", "N", "Sessions that advance at once"},
                    options.mask_thread_count, 1, kMaxThreadCount);
  command.AddNumber({"--max-sessions", "N", "Sessions that are open or opening"},
                    options.max_session_count, 1);
  command.AddNumber({"--max-session-tokens", "N", "Tokens that one session may take"},
                    options.max_session_token_count, 1);
  command.AddNumber({"--max-draft-tokens", "N", "Tokens of one draft"},
                    options.max_draft_token_count, 1);
  command.AddNumber({"--max-operations", "N", "Operations in one message"},
                    options.max_operation_count, 1);
  command.AddNumber({"--max-vocabularies", "N", "Vocabularies kept for reuse"},
                    options.max_vocabulary_count, 1);
  command.AddNumber({"--grammar-cache-bytes", "N", "Compiled grammars kept for reuse"},
                    options.grammar_cache_size_bytes, kNone);
  command.AddNumber(
      {"--compile-queue-bytes", "N", "Grammars and vocabularies that wait to compile"},
      options.compile_queue_size_bytes, kOne);
  command.AddNumber(
      {"--stream-buffer-bytes", "N", "Operations, results and masks that a stream holds"},
      options.stream_buffer_size_bytes, kOne);
}

}  // namespace lockstep::grammar
