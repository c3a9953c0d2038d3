// The times of single operations, in microseconds: as they run by default, with every kernel that
// could take their place, and with cuBLASLt.

#include <set>

#include "benchmarks/gpu_check/workbench.h"

namespace lockstep::compute {
namespace {

double Microseconds(double seconds) { return std::round(1e7 * seconds) / 10; }

json::object& MemberOf(json::object& object, std::string_view key) {
  return object.emplace(key, json::object()).first->value().as_object();
}

class Tuner {
 public:
  Tuner(const Subject& subject, Workbench& bench) : subject_(subject), bench_(bench) {}

  // Its rows must not be fewer than at the last call for this product.
  absl::Status Try(const Operation& product, int token_count) {
    const Matrix& matrix = *product.matrix;
    GpuDevice& device = bench_.device();
    RETURN_IF_ERROR(device.Tune(subject_.tuning));
    ASSIGN_OR_RETURN(const std::string expected, bench_.HashOf(product));
    std::map<std::string, double> times;
    double best = kInfinity;
    for (const std::string& kernel : GpuKernelNames(subject_.precision, matrix.type)) {
      if (!device.CanRun(matrix, kernel) || outgrown_.contains({product.name, kernel})) continue;
      ASSIGN_OR_RETURN(times[kernel],
                       bench_.SecondsOf(product, subject_.tuning + " kernel=" + kernel));
      ASSIGN_OR_RETURN(const std::string hash, bench_.HashOf(product));
      if (hash != expected) {
        return Error(absl::StatusCode::kInternal, "{} changes the bits of {} at {} tokens", kernel,
                     product.name, token_count);
      }
      best = std::min(best, times[kernel]);
    }
    json::object& shown =
        MemberOf(MemberOf(microseconds_, product.name), std::to_string(token_count));
    auto& slowness = slowness_[device.ProductClass(matrix, product.output.row_count)];
    for (const auto& [kernel, seconds] : times) {
      shown[kernel] = Microseconds(seconds);
      slowness[kernel].push_back(seconds / best);
      // A kernel for few rows only falls further behind with more.
      if (seconds > 2 * best && token_count >= 8 && !kernel.starts_with("tiles")) {
        outgrown_.emplace(product.name, kernel);
      }
    }
    return absl::OkStatus();
  }

  // A class goes to the kernel that is least behind the best, over all of its products.
  json::object Conclude() const {
    std::string settings;
    for (const auto& [name, kernels] : slowness_) {
      const auto rank = [](const auto& entry) {
        return std::pair(-std::ssize(entry.second), std::ranges::max(entry.second));
      };
      settings += fmt::format("{}={}\n", name, std::ranges::min_element(kernels, {}, rank)->first);
    }
    return {{"microseconds", microseconds_}, {"settings", settings}};
  }

 private:
  const Subject& subject_;
  Workbench& bench_;
  json::object microseconds_;  // By product, tokens and kernel.
  std::map<std::string, std::map<std::string, std::vector<double>>>
      slowness_;                                            // By class and kernel.
  std::set<std::pair<std::string, std::string>> outgrown_;  // Products and kernels.
};

}  // namespace

Findings ProfileOperations(const Subject& subject) {
  ASSIGN_OR_RETURN(const auto bench, Workbench::Create(subject));
  std::vector<PassShape> shapes = {{1, 1, 1024},  {1, 1, 8192},    {1, 8, 8192},   {8, 1, 1024},
                                   {64, 1, 1024}, {1, 2048, 2048}, {1, 2048, 8192}};
  if (subject.scale == Scale::kSmall) shapes = {{2, 1, 100}};
  json::object found;
  for (const PassShape& shape : shapes) {
    ASSIGN_OR_RETURN(const std::vector<Operation> operations, bench->Prepare(shape));
    json::object& times = MemberOf(found, fmt::format("{} x {} at {}", shape.run_count,
                                                      shape.row_count, shape.position_count));
    for (const Operation& operation : operations) {
      ASSIGN_OR_RETURN(const double seconds, bench->SecondsOf(operation, subject.tuning));
      times[operation.name] = Microseconds(seconds);
    }
  }
  return found;
}

Findings TuneProducts(const Subject& subject) {
  ASSIGN_OR_RETURN(const auto bench, Workbench::Create(subject));
  Tuner tuner(subject, *bench);
  for (int count = 1; count <= bench->max_row_count(); count *= 2) {
    ASSIGN_OR_RETURN(const std::vector<Operation> operations, bench->Prepare({1, count, count}));
    for (const Operation& operation : operations) {
      if (operation.matrix && operation.output.row_count >= count) {
        RETURN_IF_ERROR(tuner.Try(operation, count));
      }
    }
  }
  return tuner.Conclude();
}

Findings TuneSettings(const Subject& subject) {
  struct Setting {
    const char* name;
    std::vector<int> values;
    std::vector<PassShape> shapes;  // Those on which it has an effect.
  };
  const std::vector<Setting> settings = {
      {"prefetch_percent", {0, 15, 30, 60}, {{1, 1, 1024}, {8, 1, 1024}}},
      {"split_rows", {8, 16, 32, 64}, {{1, 16, 8192}, {1, 32, 8192}, {1, 64, 8192}}},
      {"fused_router_rows",
       {1, 16, 64, 256, 2048},
       {{16, 1, 256}, {64, 1, 256}, {256, 1, 256}, {1, 2048, 2048}}}};
  ASSIGN_OR_RETURN(const auto bench, Workbench::Create(subject));
  json::object microseconds;  // By setting and value, for each shape.
  std::string winners;
  for (const Setting& setting : settings) {
    std::map<int, double> log_seconds;  // Summed over the shapes, so that each counts alike.
    for (const PassShape& shape : setting.shapes) {
      RETURN_IF_ERROR(bench->device().Tune(subject.tuning));
      RETURN_IF_ERROR(
          bench->Prepare(subject.scale == Scale::kReal ? shape : PassShape{2, 2, 100}).status());
      const Operation pass = bench->WholePass();
      ASSIGN_OR_RETURN(const std::string expected, bench->HashOf(pass));
      for (const int value : setting.values) {
        const std::string tried = fmt::format("{}={}", setting.name, value);
        ASSIGN_OR_RETURN(const double seconds,
                         bench->SecondsOf(pass, subject.tuning + " " + tried));
        ASSIGN_OR_RETURN(const std::string hash, bench->HashOf(pass));
        if (hash != expected)
          return Error(absl::StatusCode::kInternal, "{} changes the bits of a pass", tried);
        log_seconds[value] += std::log(seconds);
        json::value& times = microseconds.emplace(tried, json::array()).first->value();
        times.as_array().emplace_back(Microseconds(seconds));
      }
    }
    const auto best =
        std::ranges::min_element(log_seconds, {}, [](auto& each) { return each.second; });
    winners += fmt::format("{}={}\n", setting.name, best->first);
  }
  return json::object{{"microseconds", std::move(microseconds)}, {"settings", winners}};
}

// Experts are taken as one dense matrix with the rows of all their tokens. That is as much
// arithmetic, so it is a fair baseline for many rows alone.
Findings TimeCublas(const Subject& subject) {
  ASSIGN_OR_RETURN(const SyntheticModel model,
                   SyntheticModel::Create(subject.family, subject.scale, 2));
  const ModelSpec& spec = model.checkpoint().spec;
  const int choice_count = std::max(1, spec.routing.chosen_count);
  const LayerSpec& layer = spec.layers[0];
  const int inner = layer.mlp_size;
  json::object found;
  for (const auto& [name, output_count, input_count, each_count] :
       {std::tuple("qkv", layer.query_size() + 2 * layer.kv_size(), spec.hidden_size, 1),
        {"attention_output", spec.hidden_size, layer.query_size(), 1},
        {"gate_up", 2 * inner, spec.hidden_size, choice_count},
        {"down", spec.hidden_size, inner, choice_count},
        {"router", spec.routing.expert_count, spec.hidden_size, 1},
        {"head", spec.token_count, spec.hidden_size, 1}}) {
    if (output_count == 0) continue;
    std::vector<int> row_counts = {1, 8, 64, 512, 2048};
    if (output_count == spec.token_count) row_counts = {1, 8, 64, 256};
    if (subject.scale == Scale::kSmall) row_counts = {1};
    for (int& count : row_counts) count *= each_count;
    ASSIGN_OR_RETURN(const auto times, MeasureCublas(output_count, input_count, row_counts));
    for (size_t i = 0; i < times.size(); ++i) {
      MemberOf(found, name)[std::to_string(row_counts[i] / each_count)] = Microseconds(times[i]);
    }
  }
  return found;
}

}  // namespace lockstep::compute
