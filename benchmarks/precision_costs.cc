// Prints what each precision costs on the CPU along one text, as rows of a table: the mean KL
// divergence of its next-token distributions from those of FP32, and the time of its prefill.
// Usage: precision-costs MODEL_FOLDER PRECISION... < IDS

#include <fmt/core.h>

#include <cmath>
#include <iostream>
#include <iterator>

#include "benchmarks/one_pass.h"
#include "common/base/clock.h"

namespace lockstep::compute {
namespace {

absl::StatusOr<std::vector<double>> LogprobsOf(Device& device, Tensor logits, int row) {
  std::vector<float> values(logits.column_count);
  RETURN_IF_ERROR(device.Download(logits.row(row), values));
  const double maximum = std::ranges::max(values);
  double total = 0;
  for (const float logit : values) total += std::exp(logit - maximum);
  std::vector<double> logprobs(values.begin(), values.end());
  for (double& logprob : logprobs) logprob -= maximum + std::log(total);
  return logprobs;
}

absl::StatusOr<double> PrefillSeconds(OnePass& model, std::span<const TokenId> tokens) {
  const Clock::time_point start = Clock::now();
  model.RunLayers(tokens, model.layer_count());
  RETURN_IF_ERROR(model.device().Finish());
  return SecondsSince(start);
}

absl::Status Report(const char* folder, std::span<char* const> precisions) {
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, OpenCheckpoint(folder));
  const std::vector<TokenId> tokens(std::istream_iterator<TokenId>(std::cin), {});
  const int count = static_cast<int>(tokens.size());
  RETURN_IF_ERROR(CheckTokens(tokens, checkpoint.spec));
  ASSIGN_OR_RETURN(OnePass exact, OnePass::Create(checkpoint, {"cpu"}, count));
  for (const char* precision : precisions) {
    ASSIGN_OR_RETURN(OnePass other, OnePass::Create(checkpoint, {"cpu", precision}, count));
    // They take turns, so that a noisy machine slows them alike.
    double exact_seconds = kInfinity;
    double other_seconds = kInfinity;
    for (int round = 0; round < 3; ++round) {
      ASSIGN_OR_RETURN(const double first, PrefillSeconds(exact, tokens));
      ASSIGN_OR_RETURN(const double second, PrefillSeconds(other, tokens));
      exact_seconds = std::min(exact_seconds, first);
      other_seconds = std::min(other_seconds, second);
    }
    const Tensor exact_logits = exact.RunHead(count);
    const Tensor other_logits = other.RunHead(count);
    double divergence = 0;
    for (int row = 0; row < count; ++row) {
      ASSIGN_OR_RETURN(const std::vector<double> p, LogprobsOf(exact.device(), exact_logits, row));
      ASSIGN_OR_RETURN(const std::vector<double> q, LogprobsOf(other.device(), other_logits, row));
      for (size_t i = 0; i < p.size(); ++i) divergence += std::exp(p[i]) * (p[i] - q[i]);
    }
    fmt::print("| {} | {:.1e} | {:.1f} |\n", precision, divergence / count,
               other_seconds / exact_seconds);
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace lockstep::compute

int main(int argc, char** argv) {
  if (argc < 3) {
    fmt::print(stderr, "usage: precision-costs MODEL_FOLDER PRECISION... < IDS\n");
    return 2;
  }
  const absl::Status status = lockstep::compute::Report(argv[1], {argv + 2, argv + argc});
  if (!status.ok()) fmt::print(stderr, "{}\n", lockstep::Message(status));
  return status.ok() ? 0 : 1;
}
