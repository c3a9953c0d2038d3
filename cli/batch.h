// `generate --batch`: runs the lines of a file concurrently, and writes their results in order.

#pragma once

#include <memory>
#include <optional>
#include <string>

#include "cli/batch_reader.h"
#include "cli/result_file.h"
#include "cli/result_table.h"
#include "cli/table_batch.h"
#include "common/base/json.h"
#include "lockstep/compute/v1/compute.grpc.pb.h"

namespace lockstep {

struct BatchOptions {
  std::string output_file;  // Without one, standard output.
  std::optional<int> max_call_count;
  double retry_seconds = 120;
  TableOptions table;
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
  Batch(const json::object& defaults, BatchOptions options)
      : defaults_(defaults), options_(std::move(options)) {}

  absl::Status OpenInput(const std::string& file);
  absl::Status RunLines(compute::v1::ComputeService::Stub& service,
                        const compute::v1::GetModelInfoResponse& model);

  std::unique_ptr<BatchReader> lines_;
  const json::object& defaults_;
  const BatchOptions options_;
  std::unique_ptr<ResultFile> file_;  // May be null.
  std::optional<ResultTable> table_;  // Set if the output is a table.
};

}  // namespace lockstep
