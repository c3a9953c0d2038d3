// One GGUF file, mapped: its metadata and its list of tensors. Opening checks that both lie within
// the file, and copies no value. Immutable.

#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/file.h"
#include "common/base/json.h"
#include "common/base/status.h"

namespace lockstep {

// Whether `path` is a file that is named or begins like a GGUF file. Ollama's have no extension.
bool IsGgufFile(const std::filesystem::path& path);

// A model may be split into files named NAME-00001-of-00003.gguf and so on. Returns the names of
// all the parts of the model that `name` belongs to, in order; for any other name, only that name.
std::vector<std::string> GgufPartNames(std::string_view name);

class GgufFile {
 public:
  struct Tensor {
    std::string_view name;
    uint32_t type_id = 0;
    std::vector<int64_t> shape;  // The outermost dimension first. All are positive.
    uint64_t offset_bytes = 0;   // Into data(). It is aligned, but may lie past the end.
  };

  // An error names the file.
  static absl::StatusOr<GgufFile> Open(const std::filesystem::path& path);

  // Null if there is no such key. A number that is not finite comes as a string.
  json::value Value(std::string_view key) const;
  bool HasKeyStartingWith(std::string_view prefix) const;

  const std::vector<Tensor>& tensors() const { return tensors_; }
  std::string_view data() const { return data_; }
  const std::shared_ptr<const MappedFile>& mapping() const { return mapping_; }

 private:
  GgufFile() = default;

  absl::Status ReadHeader();

  std::shared_ptr<const MappedFile> mapping_;
  std::map<std::string_view, std::string_view> values_;  // Each as stored, with its type.
  std::vector<Tensor> tensors_;
  std::string_view data_;
};

}  // namespace lockstep
