// libFuzzer's entry for GGUF files. Any file must either be refused, or give a tokenizer and
// weights that can be read.

#include <sys/mman.h>
#include <unistd.h>

#include "common/tokens/tokenizer.h"
#include "compute_service/backend/cpu/cpu_device.h"
#include "compute_service/model/gguf_model.h"
#include "compute_service/model/weights.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using lockstep::compute::Precision;
  static const int descriptor = memfd_create("model", 0);
  if (ftruncate(descriptor, 0) != 0 || pwrite(descriptor, data, size, 0) < 0) std::abort();
  const std::string path = fmt::format("/proc/self/fd/{}", descriptor);

  if (const auto tokenizer = lockstep::Tokenizer::Load(path); tokenizer.ok()) {
    (*tokenizer)->Encode("ab <s> é").IgnoreError();
  }
  if (const auto checkpoint = lockstep::compute::OpenGgufCheckpoint(path); checkpoint.ok()) {
    const auto device = lockstep::compute::CreateCpuDevice({"scalar", 1}, {});
    LoadWeights(*checkpoint, Precision::kFp32, **device).IgnoreError();
  }
  return 0;
}
