#include "compute_service/model/conversion.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "common/base/json_access.h"
#include "common/base/staged_folder.h"
#include "common/gguf/gguf_file.h"
#include "compute_service/checkpoint/safetensors.h"
#include "compute_service/checkpoint/safetensors_writer.h"
#include "compute_service/model/family.h"

namespace lockstep::compute {
namespace {

namespace fs = std::filesystem;
using Target = ConversionSpec::Target;

constexpr size_t kMaxSideFileSizeBytes = size_t{1} << 30;

// What runs or describes a model, other than its weights and config.json.
bool IsSideFile(const fs::path& name) {
  const std::string text = name.string();
  if (text.starts_with('.') || text == "config.json" || text.ends_with(".index.json")) return false;
  const std::set<fs::path> extensions = {"", ".jinja", ".json", ".md", ".model", ".txt"};
  return extensions.contains(name.extension());
}

absl::Status CopySideFiles(const fs::path& input, const StagedFolder& output) {
  std::error_code ignored;
  for (const fs::path folder : {"", "additional_chat_templates"}) {
    for (const fs::directory_entry& entry : fs::directory_iterator(input / folder, ignored)) {
      if (!entry.is_regular_file(ignored) || !IsSideFile(entry.path().filename())) continue;
      ASSIGN_OR_RETURN(const std::string bytes, ReadFile(entry.path(), kMaxSideFileSizeBytes));
      RETURN_IF_ERROR(output.Write(folder / entry.path().filename(), bytes));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ConfigFor(const fs::path& input, Target target) {
  ASSIGN_OR_RETURN(json::object config, ReadJsonObject(input / "config.json"));
  if (target == Target::kBf16) {
    config.erase("quantization_config");
  } else if (Find(config, "quantization_config") == nullptr) {
    config["quantization_config"] = {{"quant_method", "mxfp4"}};
  }
  return WriteJson(config) + '\n';
}

std::vector<const StoredMatrix*> ChooseMatrices(const Checkpoint& checkpoint,
                                                const ConversionSpec& spec,
                                                ConversionListener& listener) {
  const bool has_experts = checkpoint.spec.routing.expert_count > 0;
  std::vector<const StoredMatrix*> chosen;
  for (const StoredLayer& layer : checkpoint.layers) {
    for (const StoredLinear* linear :
         {&layer.qkv, &layer.attention_output, &layer.gate_up, &layer.down}) {
      const bool is_attention = linear == &layer.qkv || linear == &layer.attention_output;
      const bool is_wanted =
          is_attention ? !has_experts && !spec.keep_attention : !has_experts || layer.router;
      for (const StoredMatrix& matrix : linear->weights) {
        if (spec.target == Target::kBf16 ? !matrix.scales : matrix.scales || !is_wanted) continue;
        if (matrix.shape.input_count % kMxfp4BlockSize == 0) {
          chosen.push_back(&matrix);
        } else {
          listener.OnKept(matrix.name, matrix.shape.input_count);
        }
      }
    }
  }
  return chosen;
}

// Sums a matrix's error while its values pass.
class ErrorSum {
 public:
  void Add(double before, double after) {
    error_ += (after - before) * (after - before);
    weights_ += before * before;
  }
  double Relative() const { return weights_ == 0 ? 0 : std::sqrt(error_ / weights_); }

 private:
  double error_ = 0;
  double weights_ = 0;
};

std::span<const uint8_t> BytesOf(std::string_view text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

absl::Status Quantize(const StoredMatrix& matrix, SafetensorsWriter& writer, ErrorSum& error) {
  return matrix.ReadInPieces([&](WeightRows rows, int, int) -> absl::Status {
    const std::vector<float> weights = DecodeWeights(matrix.values.type, rows.values);
    const size_t block_count = weights.size() / kMxfp4BlockSize;
    std::string codes(block_count * kMxfp4BlockSizeBytes, '\0');
    std::string scales(block_count, '\0');
    const Mxfp4Values written = {BytesOf(codes), BytesOf(scales)};
    for (size_t block = 0; block < block_count; ++block) {
      const size_t first = block * kMxfp4BlockSize;
      const std::span<const float, kMxfp4BlockSize> values(&weights[first], kMxfp4BlockSize);
      if (!std::isfinite(LargestMagnitude(values))) {
        return InvalidArgument("{}: it holds a value that is NaN or infinite", matrix.values.place);
      }
      const std::span<uint8_t, kMxfp4BlockSizeBytes> bytes(
          reinterpret_cast<uint8_t*>(&codes[first / 2]), kMxfp4BlockSizeBytes);
      scales[block] = static_cast<char>(QuantizeToMxfp4(values, bytes));
      for (int i = 0; i < kMxfp4BlockSize; ++i) error.Add(values[i], written[first + i]);
    }
    RETURN_IF_ERROR(writer.Append(matrix.name + std::string(kBlocksSuffix), codes));
    return writer.Append(matrix.name + std::string(kScalesSuffix), scales);
  });
}

// BF16 holds every finite value exactly.
absl::Status Expand(const StoredMatrix& matrix, SafetensorsWriter& writer) {
  std::vector<Bf16> held;  // A transposed matrix is written an expert at a time.
  return matrix.ReadInPieces([&](WeightRows rows, int, int first_output) -> absl::Status {
    for (const float value : DecodeWeights(matrix.values.type, rows.values, rows.scales)) {
      if (std::isinf(value)) {
        return InvalidArgument("{}: it holds a value too large for BF16", matrix.values.place);
      }
      held.push_back(RoundToBf16(value));
    }
    const MatrixShape& shape = matrix.shape;
    if (shape.transposed && first_output + rows.count < shape.output_count) return absl::OkStatus();
    const std::vector<Bf16> whole = std::exchange(held, {});
    const std::string_view bytes(reinterpret_cast<const char*>(whole.data()),
                                 whole.size() * sizeof(Bf16));
    if (!shape.transposed) return writer.Append(matrix.name, bytes);
    return writer.Append(matrix.name, Transposed(bytes, NumberType::kBf16, shape.output_count));
  });
}

absl::Status Copy(const std::string& name, const StoredTensor& tensor, SafetensorsWriter& writer) {
  for (size_t offset = 0; offset < tensor.bytes.size(); offset += kPieceSizeBytes) {
    RETURN_IF_ERROR(writer.Append(name, tensor.bytes.substr(offset, kPieceSizeBytes)));
    tensor.Release();
  }
  return absl::OkStatus();
}

// Takes the tensors of `matrices` out of `others`.
std::vector<TensorEntry> ListOutputs(const std::vector<const StoredMatrix*>& matrices,
                                     StoredTensors& others) {
  std::vector<TensorEntry> entries;
  for (const StoredMatrix* matrix : matrices) {
    const std::string blocks = matrix->name + std::string(kBlocksSuffix);
    const std::string scales = matrix->name + std::string(kScalesSuffix);
    for (const std::string& name : {matrix->name, blocks, scales}) others.by_name.erase(name);
    if (matrix->scales) {
      entries.push_back({matrix->name, NumberType::kBf16, matrix->shape.OfFloats()});
    } else {
      entries.push_back({blocks, NumberType::kMxfp4, matrix->shape.OfBlocks()});
      entries.push_back({scales, NumberType::kMxfp4, matrix->shape.OfScales()});
    }
  }
  // In a model of floats, such tensors can only be another engine's settings for activations.
  std::erase_if(others.by_name, [](auto& entry) { return entry.second.type == NumberType::kInt8; });
  for (const auto& [name, tensor] : others.by_name) {
    entries.push_back({name, tensor.type, tensor.shape});
  }
  return entries;
}

}  // namespace

absl::Status ConvertCheckpoint(const fs::path& input, const fs::path& output,
                               const ConversionSpec& spec, ConversionListener& listener) {
  if (IsGgufFile(input)) {
    return InvalidArgument("{}: only safetensors can be converted; a GGUF file runs as it is",
                           input.string());
  }
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, OpenCheckpoint(input));
  const std::set<NumberType>& types = checkpoint.totals.matrix_types;
  for (const NumberType type : types) {
    if (!FormatOf(type).is_grouped()) continue;
    return InvalidArgument("{}: its {} weights cannot be converted; it runs as it is",
                           input.string(), FormatOf(type).name);
  }
  ASSIGN_OR_RETURN(StoredTensors others, OpenSafetensors(input));
  int64_t input_size_bytes = 0;  // With the tensors that the text model does not use.
  for (const auto& [name, tensor] : others.by_name) input_size_bytes += std::ssize(tensor.bytes);
  const std::vector<const StoredMatrix*> matrices = ChooseMatrices(checkpoint, spec, listener);
  if (matrices.empty()) {
    return InvalidArgument("{}: there is nothing to convert, since {}", input.string(),
                           spec.target == Target::kBf16 ? "no matrix is in MXFP4"
                           : types.contains(NumberType::kMxfp4)
                               ? "its large matrices are in MXFP4 already"
                               : "no large matrix has rows of a multiple of 32 weights");
  }
  ASSIGN_OR_RETURN(const std::string config, ConfigFor(input, spec.target));

  ASSIGN_OR_RETURN(StagedFolder folder, StagedFolder::Create(output));
  RETURN_IF_ERROR(CopySideFiles(input, folder));
  RETURN_IF_ERROR(folder.Write("config.json", config));
  ASSIGN_OR_RETURN(OutputFile file, folder.CreateFile("model.safetensors"));
  ASSIGN_OR_RETURN(SafetensorsWriter writer,
                   SafetensorsWriter::Create(std::move(file), ListOutputs(matrices, others),
                                             [&](size_t size) { listener.OnWritten(size); }));
  listener.OnStart(input_size_bytes, writer.data_size_bytes());
  for (const StoredMatrix* matrix : matrices) {
    ErrorSum error;
    RETURN_IF_ERROR(matrix->scales ? Expand(*matrix, writer) : Quantize(*matrix, writer, error));
    listener.OnConverted(matrix->name, error.Relative());
  }
  for (const auto& [name, tensor] : others.by_name) RETURN_IF_ERROR(Copy(name, tensor, writer));
  RETURN_IF_ERROR(writer.Finish());
  return folder.Commit();
}

}  // namespace lockstep::compute
