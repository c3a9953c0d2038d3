// The grammar service's settings: thread counts, and the limits on sessions and caches.

#pragma once

#include <algorithm>
#include <cstdint>

#include "common/base/machine.h"
#include "grammar_service/grammar/limits.h"

namespace lockstep::grammar {

struct ServiceOptions {
  Limits limits;
  // More than a small machine has cores, so that a quick task gets past a few slow ones.
  int compile_thread_count = std::max(4, UsableCpuCount() / 2);
  // Threads for compiles that turn out to be large. One may use half a GiB before it hits a limit.
  int large_compile_thread_count = static_cast<int>(
      std::max<int64_t>(1, std::min<int64_t>(UsableCpuCount() / 4, AvailableMemoryBytes() >> 30)));
  int mask_thread_count = std::max(4, UsableCpuCount());
  int max_session_count = 16'384;
  // A session keeps about 300 bytes for each token, to roll back.
  int max_session_token_count = 262'144;
  int max_draft_token_count = 64;
  int max_operation_count = 4096;  // In one message.
  int max_vocabulary_count = 8;
  int64_t grammar_cache_size_bytes = int64_t{128} << 20;
  // Grammars and vocabularies that wait for a compile thread.
  int64_t compile_queue_size_bytes = int64_t{256} << 20;
  // For each stream, this bounds each of three things: operations that wait to run, results that
  // wait for the reader, and masks that the client keeps by id. A response stays near this size,
  // which is half of gRPC's default limit on a message.
  int64_t stream_buffer_size_bytes = int64_t{2} << 20;
};

}  // namespace lockstep::grammar
