// Turns a GGUF file's metadata into the settings that a config.json would have. A family adds its
// own through GgufDialect::complete_config. Not thread-safe.

#pragma once

#include <set>
#include <string>
#include <string_view>

#include "common/gguf/gguf_file.h"
#include "compute_service/checkpoint/stored_tensor.h"
#include "compute_service/model/model_spec.h"

namespace lockstep::compute {

struct ModelFamily;

// Keys are named from after the architecture and its dot. A key that would change the results must
// be read by the family, or the file is refused.
class GgufSettings {
 public:
  // All three must outlive this. Tensors that hold settings are taken out of `tensors`, and those
  // that only draft tokens are set aside.
  GgufSettings(const GgufFile& file, const ModelFamily& family, StoredTensors& tensors)
      : file_(file), family_(family), tensors_(tensors) {}

  absl::StatusOr<ModelSpec> ReadSpec();

  // The rest is for the families.

  // Null if there is no such key.
  json::value operator[](std::string_view name);
  // For a key that has one value for all layers, or a list.
  json::value OfLayer(std::string_view name, int index);
  void Ignore(std::initializer_list<std::string_view> names) { read_.insert(names); }
  // Sets partial_rotary_factor.
  void CopyRotaryShare(json::object& config);

  int layer_count() const { return layer_count_; }
  bool HasTensor(std::string_view name) const { return tensors_.by_name.contains(name); }
  int64_t RowCountOf(std::string_view tensor) const;  // 0 if there is no such tensor.
  // Empty unless the tensor is a short list of floats.
  json::array TakeNumbers(const std::string& tensor);

 private:
  std::string Key(std::string_view name) const;
  // As operator[], but the key does not count as read by the family.
  json::value Peek(std::string_view name) const { return file_.Value(Key(name)); }
  void SetAsideDraftingLayers();
  absl::StatusOr<json::object> MakeConfig();
  absl::Status CheckUnreadSettings(const ModelSpec& spec) const;
  absl::Status TakeRopeDivisors(ModelSpec& spec);

  const GgufFile& file_;
  const ModelFamily& family_;
  StoredTensors& tensors_;
  int layer_count_ = 0;
  std::set<std::string_view> read_;
};

}  // namespace lockstep::compute
