// Writes a checkpoint again with its large matrices in MXFP4, or with those in MXFP4 expanded. It
// holds a few megabytes at a time. Every other tensor keeps its type and its bytes.

#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "common/base/status.h"

namespace lockstep::compute {

struct ConversionSpec {
  enum class Target { kMxfp4, kBf16 };

  Target target = Target::kMxfp4;
  // Leaves the attention weights unquantized, since they suffer most from 4 bits. A model with
  // experts always does so, as gpt-oss does.
  bool keep_attention = false;
};

class ConversionListener {
 public:
  virtual ~ConversionListener() = default;

  // The sizes are those of the tensors. The first call comes once the input has been checked.
  virtual void OnStart(uint64_t input_size_bytes, uint64_t output_size_bytes) = 0;
  virtual void OnWritten(uint64_t size_bytes) = 0;
  // The error is the root of the squared error over the root of the squared weights.
  virtual void OnConverted(const std::string& name, double relative_error) = 0;
  // Called for a matrix that is not converted because its rows are not a whole number of blocks.
  virtual void OnKept(const std::string& name, int input_count) = 0;
};

// `output` must not exist, or be an empty folder. It appears whole or not at all, with the
// configuration and the tokenizer beside the weights.
absl::Status ConvertCheckpoint(const std::filesystem::path& input,
                               const std::filesystem::path& output, const ConversionSpec& spec,
                               ConversionListener& listener);

}  // namespace lockstep::compute
