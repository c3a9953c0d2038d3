#include "grammar_service/server/options.h"

namespace lockstep::grammar {
namespace {

constexpr int64_t kNone = 0;
constexpr int64_t kOne = 1;
constexpr int kMaxThreadCount = 1024;
// The compiler recurses, and this many levels fit in a thread's stack.
constexpr int64_t kMaxNestingDepth = 1000;

}  // namespace

void AddLimitFlags(Command& command, Limits& limits) {
  command.AddNumber({"--max-source-bytes", "N", "The size of a constraint's text"},
                    limits.max_source_bytes, kOne);
  command.AddNumber({"--max-nesting-depth", "N", "Nested groups, definitions and schemas"},
                    limits.max_nesting_depth, kOne, kMaxNestingDepth);
  command.AddNumber({"--max-compile-steps", "N", "The work of one compile"},
                    limits.max_compile_steps, kOne);
  command.AddNumber({"--max-schema-alternatives", "N", "Alternatives of one value of a schema"},
                    limits.max_schema_alternatives, kOne);
  command.AddNumber({"--max-parser-states", "N", "States of an LALR table"},
                    limits.max_parser_states, kOne);
  command.AddNumber({"--max-lexer-bytes", "N", "The automaton of one compile or one text"},
                    limits.max_lexer_bytes, kOne);
  command.AddNumber({"--max-match-steps", "N", "The work of one advance or one mask"},
                    limits.max_match_steps, kOne);
  command.AddNumber({"--max-cache-bytes", "N", "Masks and automata kept for each vocabulary"},
                    limits.max_cache_bytes, kNone);
  command.AddNumber({"--max-open-lexer-bytes", "N", "Automata that a vocabulary's sessions hold"},
                    limits.max_open_lexer_bytes, kNone);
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
