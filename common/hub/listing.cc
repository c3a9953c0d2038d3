#include "common/hub/listing.h"

#include <algorithm>
#include <array>
#include <set>
#include <vector>

#include "absl/strings/ascii.h"
#include "common/base/json_access.h"

namespace lockstep {
namespace {

constexpr const char* kWeights = "model.safetensors";
constexpr const char* kWeightsIndex = "model.safetensors.index.json";
constexpr std::array kSmallFiles = {
    "config.json",         "generation_config.json",
    "tokenizer.json",      "tokenizer_config.json",
    "chat_template.jinja", "special_tokens_map.json",
    "chat_template.json",  "additional_chat_templates/tool_use.jinja"};

absl::Status CheckUsable(const Listing& listing, ModelFiles files) {
  const bool has_weights = listing.contains(kWeights) || listing.contains(kWeightsIndex);
  const bool has_tokenizer = listing.contains("tokenizer.json");
  if (has_tokenizer && files == ModelFiles::kTokenizer) return absl::OkStatus();
  if (files == ModelFiles::kAll && listing.contains(kAdapterConfig)) return AdapterRefusal();
  const auto is_gguf = [](const auto& file) { return file.first.ends_with(".gguf"); };
  if (!has_weights && std::ranges::any_of(listing, is_gguf)) return GgufRefusal();
  if (!has_tokenizer) return InvalidArgument("the model has no tokenizer.json");
  if (!listing.contains("config.json")) return InvalidArgument("the model has no config.json");
  if (has_weights) return absl::OkStatus();
  return InvalidArgument(
      "the model has neither {} nor {}; transformers converts other weights with "
      "AutoModelForCausalLM.from_pretrained(name).save_pretrained(folder)",
      kWeights, kWeightsIndex);
}

absl::StatusOr<std::vector<std::string>> ShardNames(const Listing& listing,
                                                    const std::filesystem::path& index_path) {
  ASSIGN_OR_RETURN(const json::value index, ReadJsonObject(index_path));
  std::set<std::string> names;
  for (const json::key_value_pair& tensor : MembersOf(Member(index, "weight_map"))) {
    const std::string name(StringOf(tensor.value()));
    if (!IsSafeRelativePath(name) || !listing.contains(name)) {
      return InvalidArgument("{} names {}, which is not a file of the model", kWeightsIndex,
                             WriteJson(tensor.value()));
    }
    names.insert(name);
  }
  if (names.empty()) return InvalidArgument("{} names no shard in \"weight_map\"", kWeightsIndex);
  return std::vector(names.begin(), names.end());
}

}  // namespace

bool ListedFile::HasChecksum() const { return IsHex(checksum(), sha256.empty() ? 40 : 64); }

bool IsHex(std::string_view text, size_t size) {
  return text.size() == size && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

bool IsSafeRelativePath(std::string_view path) {
  const std::string closed = fmt::format("/{}/", path);
  const auto has = [&](std::string_view part) { return closed.find(part) != std::string::npos; };
  return !has("//") && !has("/./") && !has("/../") && !has("\\") &&
         std::ranges::none_of(path, absl::ascii_iscntrl);
}

absl::Status GgufRefusal() {
  return InvalidArgument(
      "Lockstep does not read GGUF; use the model's original safetensors release, which its page "
      "names as the base model");
}

absl::Status AdapterRefusal() {
  return InvalidArgument(
      "there is a LoRA adapter ({}), which Lockstep would not apply; merge it into the weights "
      "with PEFT's merge_and_unload() and save those in a folder of their own",
      kAdapterConfig);
}

absl::Status ProvideNeededFiles(
    const Listing& listing, ModelFiles files, const std::filesystem::path& folder,
    const std::function<absl::Status(std::span<const std::string>)>& provide) {
  RETURN_IF_ERROR(CheckUsable(listing, files));
  std::vector<std::string> names;
  for (const char* name : kSmallFiles) {
    if (listing.contains(name)) names.emplace_back(name);
  }
  if (files == ModelFiles::kTokenizer) return provide(names);
  const bool sharded = !listing.contains(kWeights);
  names.emplace_back(sharded ? kWeightsIndex : kWeights);
  RETURN_IF_ERROR(provide(names));
  if (!sharded) return absl::OkStatus();
  ASSIGN_OR_RETURN(names, ShardNames(listing, folder / kWeightsIndex));
  return provide(names);
}

}  // namespace lockstep
