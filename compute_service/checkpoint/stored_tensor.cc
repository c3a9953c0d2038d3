#include "compute_service/checkpoint/stored_tensor.h"

#include <algorithm>

namespace lockstep::compute {

absl::Status StoredTensors::Add(std::vector<std::pair<std::string, StoredTensor>> tensors) {
  std::ranges::sort(tensors, {}, [](const auto& each) { return each.second.bytes.data(); });
  const StoredTensor* previous = nullptr;
  for (const auto& [name, tensor] : tensors) {
    const auto [added, is_new] = by_name.emplace(name, tensor);
    if (!is_new) {
      return InvalidArgument("{}: it stands twice, also at {}", tensor.place, added->second.place);
    }
    if (previous != nullptr && tensor.bytes.data() < std::to_address(previous->bytes.end())) {
      return InvalidArgument("{}: it overlaps {}", tensor.place, previous->place);
    }
    previous = &tensor;
  }
  return absl::OkStatus();
}

}  // namespace lockstep::compute
