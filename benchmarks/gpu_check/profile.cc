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
        {"down", spec.hidden_size, inner, choice_count}}) {
    std::vector<int> row_counts = {1, 8, 64, 512, 2048};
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
