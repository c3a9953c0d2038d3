// Turns a checkpoint's rows into what Device::UploadRows takes in the tensor-core modes.

#pragma once

#include <string>

#include "compute_service/backend/device.h"
#include "compute_service/numerics/tensor_cores.h"

namespace lockstep::compute {

class OperandWeights {
 public:
  // `type` is BF16 or MXFP4. The result is valid until the next call.
  WeightRows Of(NumberType type, WeightRows rows) {
    values_ = rows.values;
    scales_ = rows.scales;
    switch (type) {
      case NumberType::kBf16:
        MakeBf16Operands(values_);
        break;
      case NumberType::kMxfp4:
        MakeMxfp4Operands(values_, scales_);
        break;
      case NumberType::kFp16:
      case NumberType::kFp32:
      case NumberType::kInt8:
      case LOCKSTEP_GROUPED_TYPES:
        std::abort();
    }
    return {rows.count, values_, scales_};
  }

 private:
  std::string values_;
  std::string scales_;
};

}  // namespace lockstep::compute
