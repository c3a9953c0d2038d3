#include "compute_service/server/options.h"

namespace lockstep::compute {

void AddModelFlag(Command& command, ServiceOptions& options) {
  command.AddText(
      {"--model", "MODEL",
       "A folder, a GGUF file, or a Hugging Face name: OWNER/NAME[:GGUF_TAG][@REVISION]"},
      options.model);
}

void AddServingFlags(Command& command, ServiceOptions& options) {
  command.AddText(
      {"--served-model-name", "NAME", "What clients call the model; by default, as typed"},
      options.served_name);
  command.AddText({"--http", "HOST:PORT", "Where to serve the OpenAI-compatible API"},
                  options.http_address);
  command.AddList(
      {"--allow-host", "NAME", "Without a token, answer HTTP only under local names and this one"},
      Command::Repeat::kFlag, options.allowed_hosts);
  command.AddList({"--allow-origin", "ORIGIN", "Let this site's pages call the HTTP API"},
                  Command::Repeat::kFlag, options.allowed_origins);
  command.AddNumber(
      {"--http-timeout", "SECONDS", "The longest wait for a request, or for a reader"},
      options.http_timeout_seconds, 0.001, 86'400.0);
  command.AddNumber(
      {"--unread-timeout", "SECONDS", "How long a finished gRPC reply waits for its reader"},
      options.unread_timeout_seconds, 0.001, 86'400.0);
  command.AddNumber({"--max-http-connections", "N", "More are refused"},
                    options.max_http_connection_count, 1);
  command.AddSwitch({"--forced-end", "", "By default, write a valid ending when a budget runs out"},
                    options.forces_end);
  command.AddText(
      {"--date", "YYYY-MM-DD", "The date that chat templates see; by default, today in UTC"},
      options.date);
}

void AddEngineFlags(Command& command, ServiceOptions& options) {
  constexpr int kMaxRequestCount = 1 << 20;
  EngineOptions& engine = options.engine;
  command.AddText({"--chat-template", "FILE", "A Jinja template in place of the model's"},
                  options.chat_template_file);
  command.AddText({"--device", "NAME", "auto, cpu or cuda; auto takes a GPU if one works"},
                  engine.device);
  command.AddNumber({"--gpu-memory-fraction", "F",
                     "Of a GPU's memory, for the model and its KV cache; by default 0.9"},
                    engine.gpu_memory_fraction, 0.001, 1.0);
  command.AddText({"--gpu-tuning", "SETTINGS", "Choices of kernels, as gpu-check finds them"},
                  engine.gpu_tuning);
  command.AddText({"--precision", "NAME",
                   "fp32, int8, bf16-hopper or bf16-ampere, which are exact; or bf16 or fp16. "
                   "auto is int8 for quantized GGUF, AWQ, GPTQ, integer compressed-tensors and "
                   "NVFP4, and otherwise fp32"},
                  engine.precision);
  command.AddText({"--kv-type", "NAME",
                   "The KV cache's number format: fp32, bf16 or int8; auto suits the precision"},
                  engine.kv_type);
  command.AddText({"--attention", "NAME", "The attention kernel: fused or plain"},
                  engine.attention);
  command.AddNumber(
      {"--margin", "X",
       "In bf16 and fp16: redo the head in FP32 when the best two are closer; 0 never"},
      engine.margin, 0.0, 1e6);
  command.AddSwitch({"--no-certified-head", "", "Compute the whole head, and keep no int8 copy"},
                    engine.no_certified_head);
  command.AddSwitch({"--no-packed-weights", "", "On a CPU, keep BF16 weights in 16 bits, not 12"},
                    engine.no_packed_weights);
  command.AddText({"--draft-model", "MODEL",
                   "A smaller model with the same vocabulary, which guesses the next tokens"},
                  options.draft_model);
  command.AddSwitch({"--no-drafts", "", "Decode one token a pass"}, engine.no_drafts);
  command.AddSwitch({"--no-prefix-cache", "", "Compute every prompt whole"},
                    engine.no_prefix_cache);
  command.AddNumber({"--prefix-cache-tokens", "N", "The most KV cache that is kept for reuse"},
                    engine.prefix_token_count, 1);
  command.AddNumber(
      {"--prefix-cache-states", "N", "The most recurrent states that are kept for reuse"},
      engine.prefix_state_count, 1);
  command.AddText({"--isa", "NAME", "The CPU's instruction set"}, engine.isa);
  command.AddNumber({"--threads", "N", "Compute threads; by default, one for each core"},
                    engine.thread_count, 1);
  command.AddNumber(
      {"--max-batch", "N", "Requests that run at once; by default 32, or 256 on a GPU"},
      engine.max_batch_count, 1, kMaxRequestCount);
  command.AddNumber({"--max-queue", "N", "Requests that may wait"}, engine.max_waiting_count, 1,
                    kMaxRequestCount);
  command.AddNumber(
      {"--prefill-chunk", "N", "Prompt tokens in one pass; by default 512, or 2048 on a GPU"},
      engine.prefill_chunk_token_count, 1);
  command.AddNumber({"--kv-tokens", "N", "The size of the KV cache, shared by all requests"},
                    engine.kv_token_count, 1);
  command.AddNumber({"--max-model-len", "N", "The most tokens of a prompt and its output"},
                    engine.context_token_count, 1);
  command.AddNumber({"--grammar-timeout", "SECONDS", "The longest wait for the grammar service"},
                    options.grammar_timeout_seconds, 0.001, 86'400.0);
  command.AddNumber(
      {"--stall-seconds", "S", "Liveness fails if work waits this long for a step to end"},
      options.stall_seconds, 0.001, 86'400.0);
}

}  // namespace lockstep::compute
