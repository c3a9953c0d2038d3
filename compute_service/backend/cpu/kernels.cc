// Compiles the kernels once for each instruction set: Highway includes this file again for each.

#include "compute_service/backend/cpu/kernels.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <tuple>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include "common/base/rounding.h"

// Use only the instruction sets that have a fused multiply-add. All other processors get the scalar
// target, which calls std::fma.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_SCALAR))
#define HWY_BROKEN_EMU128 1
#define HWY_COMPILE_ALL_ATTAINABLE

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute_service/backend/cpu/kernels.cc"
// clang-format off
#include <hwy/foreach_target.h>  // NOLINT(bugprone-suspicious-include)
#include <hwy/highway.h>

#include "compute_service/backend/cpu/simd-inl.h"
#include "compute_service/backend/cpu/tile-inl.h"
#include "compute_service/backend/cpu/int8-inl.h"
#include "compute_service/backend/cpu/mxfp4-inl.h"
#include "compute_service/backend/cpu/grouped_fields-inl.h"
#include "compute_service/backend/cpu/grouped_int8-inl.h"
#include "compute_service/backend/cpu/grouped_signs-inl.h"
#include "compute_service/backend/cpu/grouped-inl.h"
#include "compute_service/backend/cpu/tensor_cores-inl.h"
#include "compute_service/backend/cpu/packed-inl.h"
#include "compute_service/backend/cpu/linear-inl.h"
#include "compute_service/backend/cpu/attention-inl.h"
#include "compute_service/backend/cpu/plain_attention-inl.h"
#include "compute_service/backend/cpu/tensor_core_attention-inl.h"
#include "compute_service/backend/cpu/rows-inl.h"
#include "compute_service/backend/cpu/recurrence-inl.h"
#include "compute_service/backend/cpu/logits-inl.h"
// clang-format on

namespace lockstep::compute::HWY_NAMESPACE {

static bool HasDotProducts() {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  unsigned a = 0, b = 0, c = 0, d = 0;
  __get_cpuid_count(7, HWY_TARGET == HWY_AVX3 ? 0 : 1, &a, &b, &c, &d);
  return (HWY_TARGET == HWY_AVX3 ? c & bit_AVX512VNNI : a & bit_AVXVNNI) != 0;
#elif HWY_TARGET == HWY_NEON
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

static Kernels MakeKernels(std::string_view isa) {
  return {.isa = isa,
          .panel_width = kPanelWidth,
          .has_dot_products = HasDotProducts(),
          .linear = LinearKernel,
          .quantize = QuantizeKernel,
          .quantize_for_groups = QuantizeForGroupsKernel,
          .attend_fused = FusedAttentionKernel,
          .attend_plainly = PlainAttentionKernel,
          .attend_as_tensor_cores = TensorCoreAttentionKernel,
          .convolve = ConvolveKernel,
          .delta_rule = DeltaRuleKernel,
          .apply = ApplyKernel,
          .rms_norm = RmsNormKernel,
          .rotate = RotateKernel,
          .gate = GateKernel,
          .mix = MixKernel,
          .mask_logits = MaskLogitsKernel,
          .mass_above = MassAboveKernel,
          .count_below = CountBelowKernel,
          .bound_logits = BoundLogitsKernel};
}

}  // namespace lockstep::compute::HWY_NAMESPACE

#if HWY_ONCE
namespace lockstep::compute {

std::vector<Kernels> SupportedKernels() {
  std::vector<Kernels> all;
#if HWY_TARGETS & HWY_AVX3
  if ((hwy::SupportedTargets() & HWY_AVX3) != 0) all.push_back(N_AVX3::MakeKernels("avx512"));
#endif
#if HWY_TARGETS & HWY_AVX2
  if ((hwy::SupportedTargets() & HWY_AVX2) != 0) all.push_back(N_AVX2::MakeKernels("avx2"));
#endif
#if HWY_TARGETS & HWY_NEON
  // Every aarch64 processor has it. Highway would also ask for AES, which the kernels do not use.
  all.push_back(N_NEON::MakeKernels("neon"));
#endif
  all.push_back(N_SCALAR::MakeKernels("scalar"));
  return all;
}

}  // namespace lockstep::compute
#endif
