// `generate --batch`: runs the lines of a file concurrently, and writes their results in order.

#pragma once

#include <memory>
#include <optional>
#include <string>

#include "cli/batch_reader.h"
#include "cli/result_file.h"
#include "common/base/json.h"
#include "lockstep/compute/v1/compute.grpc.pb.h"

namespace lockstep {

struct BatchOptions {
  std::string output_file;  // Without one, standard output.
  std::optional<int> max_call_count;
  double retry_seconds = 120;
};

class Batch {
 public:
  // Refuses an output file that is not this batch's. `defaults` must outlive it.
  static absl::StatusOr<std::unique_ptr<Batch>> Open(const std::string& file,
                                                     const json::object& defaults,
                                                     const BatchOptions& options);

  // A line that fails writes its error, and the other lines go on. The returned status then counts
  // the failed lines and the truncated constrained replies. Refuses an output file that holds
  // another model's results.
  absl::Status Run(compute::v1::ComputeService::Stub& service,
                   const compute::v1::GetModelInfoResponse& model);

 private:
  Batch(std::unique_ptr<BatchReader> lines, const json::object& defaults, BatchOptions options)
      : lines_(std::move(lines)), defaults_(defaults), options_(std::move(options)) {}

  const std::unique_ptr<BatchReader> lines_;
  const json::object& defaults_;
  const BatchOptions options_;
  std::unique_ptr<ResultFile> file_;  // May be null.
};

}  // namespace lockstep
