// A checkpoint's tensors as they lie in its mapped files, whatever the files' format.

#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "common/base/file.h"
#include "compute_service/checkpoint/quantization_config.h"
#include "compute_service/numerics/weight_formats.h"

namespace lockstep::compute {

// How much of a tensor to hold in memory at a time.
inline constexpr size_t kPieceSizeBytes = size_t{8} << 20;

struct StoredTensor {
  // Takes what has been read of its file out of the resident memory.
  void Release() const {
    if (file != nullptr) file->Release();
  }

  // A part of the outermost dimension.
  StoredTensor Slice(int64_t first, int64_t count) const {
    StoredTensor part = *this;
    part.shape[0] = count;
    part.bytes = bytes.substr(bytes.size() / shape[0] * first, bytes.size() / shape[0] * count);
    return part;
  }

  std::string place;  // The file and the tensor, for errors.
  NumberType type = NumberType::kFp32;
  std::vector<int64_t> shape;
  std::string_view bytes;                  // As many as the shape says. They may be unaligned.
  std::shared_ptr<const MappedFile> file;  // Null if the bytes are owned elsewhere.
  // If not 0, each head of this many outputs is stored with its two halves interleaved, as GGUF has
  // Llama's queries and keys.
  int interleaved_head_size = 0;
  // As the file names the type. It alone tells apart the integer and FP8 tensors of safetensors.
  std::string_view type_name;
};

struct StoredTensors {
  using ByName = std::map<std::string, StoredTensor, std::less<>>;

  // Adds one file's tensors. It is an error if a name stands twice, or if two tensors share bytes.
  absl::Status Add(std::vector<std::pair<std::string, StoredTensor>> tensors);

  // Moves the tensors whose names begin so from `by_name` to `drafting_by_name`.
  void SetAsideForDrafting(const std::string& prefix) {
    for (auto entry = by_name.lower_bound(prefix);
         entry != by_name.end() && entry->first.starts_with(prefix);) {
      drafting_by_name.insert(by_name.extract(entry++));
    }
  }

  std::filesystem::path listing;  // The file that names them all: the only one, or the index.
  ByName by_name;
  // The tensors of a multi-token-prediction head, which only drafts tokens. `stored_name_of`
  // knows them by names that begin with "mtp.".
  ByName drafting_by_name;
  bool is_gguf = false;
  // Turns the name that a tensor has in a text-only model of transformers into the file's.
  std::function<std::string(const std::string&)> stored_name_of = std::identity();
  QuantizationConfig quantization;  // For safetensors alone.
  // If set, it makes up each tensor that the model calls for and `by_name` lacks. So a benchmark
  // can have random weights for any family.
  std::function<StoredTensor(const std::string& name, const std::vector<int64_t>& shape)>
      make_missing;
};

}  // namespace lockstep::compute
