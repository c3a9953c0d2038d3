// Prints how far a precision strays from FP32 along one text, as a line of JSON.
// Usage: layer-errors MODEL_FOLDER DEVICE PRECISION < IDS
//
// "layers" has the error of the residual after each layer: a token's distance from FP32 over its
// length in FP32, averaged over the tokens. "margin" is the root mean square error of the gap
// between FP32's two best logits, and "margin_with_fp32_head" what an FP32 head leaves of that.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <iterator>

#include "benchmarks/one_pass.h"

namespace lockstep::compute {
namespace {

using Rows = std::vector<std::vector<float>>;

absl::StatusOr<Rows> Download(Device& device, Tensor tensor) {
  Rows rows(tensor.row_count, std::vector<float>(tensor.column_count));
  for (int row = 0; row < tensor.row_count; ++row) {
    RETURN_IF_ERROR(device.Download(tensor.row(row), rows[row]));
  }
  return rows;
}

// Token by token, since the first token's residual is far longer than all the others together.
double RelativeError(const Rows& exact, const Rows& rounded) {
  double sum = 0;
  for (size_t row = 0; row < exact.size(); ++row) {
    double squared_error = 0;
    double squared_length = 0;
    for (size_t column = 0; column < exact[row].size(); ++column) {
      const double value = exact[row][column];
      squared_error += std::pow(rounded[row][column] - value, 2);
      squared_length += value * value;
    }
    sum += std::sqrt(squared_error / squared_length);
  }
  return sum / static_cast<double>(exact.size());
}

double MarginError(const Rows& exact, const Rows& rounded) {
  std::vector<int> ranked(exact.front().size());
  std::iota(ranked.begin(), ranked.end(), 0);
  double sum = 0;
  for (size_t row = 0; row < exact.size(); ++row) {
    std::ranges::partial_sort(ranked, ranked.begin() + 2, std::greater(),
                              [&](int token) { return exact[row][token]; });
    const auto margin = [&](const Rows& logits) {
      return logits[row][ranked[0]] - logits[row][ranked[1]];
    };
    sum += std::pow(margin(rounded) - margin(exact), 2);
  }
  return std::sqrt(sum / static_cast<double>(exact.size()));
}

absl::Status Report(const char* folder, const char* device, const char* precision) {
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, OpenCheckpoint(folder));
  const std::vector<TokenId> tokens(std::istream_iterator<TokenId>(std::cin), {});
  const int count = static_cast<int>(tokens.size());
  if (count < 2) return InvalidArgument("the text needs 2 tokens, and has {}", count);
  RETURN_IF_ERROR(CheckTokens(tokens, checkpoint.spec));
  EngineOptions options = {.device = device};
  ASSIGN_OR_RETURN(OnePass exact, OnePass::Create(checkpoint, options, count));
  options.precision = precision;
  ASSIGN_OR_RETURN(OnePass rounded, OnePass::Create(checkpoint, options, count));

  std::vector<double> layer_errors;
  for (int layers = 1; layers <= exact.layer_count(); ++layers) {
    ASSIGN_OR_RETURN(const Rows wanted, Download(exact.device(), exact.RunLayers(tokens, layers)));
    ASSIGN_OR_RETURN(const Rows got, Download(rounded.device(), rounded.RunLayers(tokens, layers)));
    layer_errors.push_back(RelativeError(wanted, got));
  }

  ASSIGN_OR_RETURN(const Rows residual, Download(rounded.device(), rounded.Residual(count)));
  ASSIGN_OR_RETURN(const Rows exact_logits, Download(exact.device(), exact.RunHead(count)));
  ASSIGN_OR_RETURN(const Rows rounded_logits, Download(rounded.device(), rounded.RunHead(count)));
  for (int row = 0; row < count; ++row) {
    exact.device().Upload(residual[row], exact.Residual(count).row(row));
  }
  ASSIGN_OR_RETURN(const Rows redone_logits, Download(exact.device(), exact.RunHead(count)));

  const double margin_error = MarginError(exact_logits, rounded_logits);
  if (!std::isfinite(margin_error)) return InvalidArgument("the text overflows {}", precision);
  fmt::print("{{\"layers\": [{}], \"margin\": {}, \"margin_with_fp32_head\": {}}}\n",
             fmt::join(layer_errors, ", "), margin_error, MarginError(exact_logits, redone_logits));
  return absl::OkStatus();
}

}  // namespace
}  // namespace lockstep::compute

int main(int argc, char** argv) {
  if (argc != 4) {
    fmt::print(stderr, "usage: layer-errors MODEL_FOLDER DEVICE PRECISION < IDS\n");
    return 2;
  }
  const absl::Status status = lockstep::compute::Report(argv[1], argv[2], argv[3]);
  if (!status.ok()) fmt::print(stderr, "{}\n", lockstep::Message(status));
  return status.ok() ? 0 : 1;
}
