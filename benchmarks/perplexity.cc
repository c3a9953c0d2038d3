// Prints the perplexity of some token ids under a model, through the forward pass and the logprobs
// that the engine uses.
// Usage: perplexity MODEL_FOLDER PRECISION KV_TYPE CHUNK_TOKENS < IDS
//
// Each chunk starts from an empty cache, and all its tokens but the first are scored.

#include <fmt/core.h>

#include <cmath>
#include <iostream>
#include <iterator>

#include "absl/strings/numbers.h"
#include "benchmarks/one_pass.h"

namespace lockstep::compute {
namespace {

// The sum of the logprobs of `targets`, one for each row.
absl::StatusOr<double> Score(Device& device, Tensor logits, std::span<const TokenId> targets) {
  double sum = 0;
  for (int row = 0; row < logits.row_count; ++row) {
    TokenMask only(logits.column_count);
    only.Allow(targets[row]);
    const SamplingQuery query = {
        .spec = {.top_logprob_count = 0}, .mask = &only, .logprob_base = LogprobBase::kWholeRow};
    Choice choice;
    device.ops().Sample(logits.Rows(row, 1), {&query, 1}, {&choice, 1});
    RETURN_IF_ERROR(device.Finish());
    sum += choice.finite ? choice.logprob : std::nan("");
  }
  return sum;
}

absl::StatusOr<double> Perplexity(const char* folder, const EngineOptions& options,
                                  int chunk_token_count) {
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, OpenCheckpoint(folder));
  const std::vector<TokenId> all(std::istream_iterator<TokenId>(std::cin), {});
  RETURN_IF_ERROR(CheckTokens(all, checkpoint.spec));
  ASSIGN_OR_RETURN(OnePass model, OnePass::Create(checkpoint, options, chunk_token_count));

  const int row_count = chunk_token_count - 1;
  double sum = 0;
  int count = 0;
  for (std::span tokens = all; std::ssize(tokens) > row_count;
       tokens = tokens.subspan(chunk_token_count)) {
    model.RunLayers(tokens.first(row_count), model.layer_count());
    ASSIGN_OR_RETURN(const double score,
                     Score(model.device(), model.RunHead(row_count), tokens.subspan(1)));
    sum += score;
    count += row_count;
  }
  return std::exp(-sum / count);
}

}  // namespace
}  // namespace lockstep::compute

int main(int argc, char** argv) {
  int chunk_token_count = 0;
  if (argc != 5 || !absl::SimpleAtoi(argv[4], &chunk_token_count) || chunk_token_count < 2) {
    fmt::print(stderr, "usage: perplexity MODEL_FOLDER PRECISION KV_TYPE CHUNK_TOKENS < IDS\n");
    return 2;
  }
  const absl::StatusOr<double> perplexity = lockstep::compute::Perplexity(
      argv[1], {.precision = argv[2], .kv_type = argv[3]}, chunk_token_count);
  if (!perplexity.ok()) {
    fmt::print(stderr, "{}\n", lockstep::Message(perplexity.status()));
    return 1;
  }
  fmt::print("{}\n", *perplexity);
  return 0;
}
