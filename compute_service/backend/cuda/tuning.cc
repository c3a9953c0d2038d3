#include "compute_service/backend/cuda/tuning.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "compute_service/backend/cuda/batch_sender.h"
#include "compute_service/backend/cuda/products.h"
#include "compute_service/backend/cuda/tuning_tables.h"

namespace lockstep::compute::cuda {
namespace {

struct NumberSetting {
  std::string_view name;
  int Tuning::* field;
  int max;
};

constexpr auto kNumberSettings = std::to_array<NumberSetting>({
    {"overlap", &Tuning::overlap, 1},
    {"graphs", &Tuning::graphs, 1},
    {"prefetch_percent", &Tuning::prefetch_percent, 100},
    {"split_rows", &Tuning::split_row_count, kMaxSplitRowCount},
    {"fused_router_rows", &Tuning::fused_router_row_count, 1 << 20},
});

absl::Status Set(const std::string& name, const std::string& value, Tuning& tuning) {
  if (name == "kernel" || IsProductClass(name)) {
    if (!IsKernelName(value)) return InvalidArgument("no kernel is named \"{}\"", value);
    tuning.kernels[name] = value;
    return absl::OkStatus();
  }
  const auto* const setting = std::ranges::find(kNumberSettings, name, &NumberSetting::name);
  if (setting == kNumberSettings.end()) return InvalidArgument("there is no such setting");
  int& number = tuning.*setting->field;
  if (absl::SimpleAtoi(value, &number) && number >= 0 && number <= setting->max) {
    return absl::OkStatus();
  }
  return InvalidArgument("it must be from 0 to {}", setting->max);
}

absl::Status SetAll(std::string_view settings, Tuning& tuning) {
  for (const auto setting :
       absl::StrSplit(std::string(settings), absl::ByAnyChar(" ,\t\r\n"), absl::SkipEmpty())) {
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(setting, absl::MaxSplits('=', 1));
    RETURN_IF_ERROR(At(fmt::format("--gpu-tuning \"{}\"", std::string(setting)),
                       Set(parts.first, parts.second, tuning)));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Tuning> Tuning::For(std::string_view gpu_name, std::string_view settings) {
  Tuning tuning;
  for (const TuningTable& table : kTuningTables) {
    if (gpu_name != table.gpu) continue;
    RETURN_IF_ERROR(SetAll(table.settings, tuning));
  }
  RETURN_IF_ERROR(SetAll(settings, tuning));
  return tuning;
}

}  // namespace lockstep::compute::cuda
