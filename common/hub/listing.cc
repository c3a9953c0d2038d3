#include "common/hub/listing.h"

#include <algorithm>
#include <array>
#include <set>
#include <vector>

#include "absl/strings/ascii.h"
#include "common/base/json_access.h"
#include "common/hub/gguf_choice.h"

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

absl::Status AdapterRefusal() {
  return InvalidArgument(
      "there is a LoRA adapter ({}), which Lockstep would not apply; merge it into the weights "
      "with PEFT's merge_and_unload() and save those in a folder of their own",
      kAdapterConfig);
}

bool NeedsGguf(const Listing& listing, const WantedFiles& files) {
  if (!files.gguf_tag.empty()) return true;
  if (files.kind == ModelFiles::kTokenizer && listing.contains("tokenizer.json")) return false;
  return !listing.contains(kWeights) && !listing.contains(kWeightsIndex) &&
         !listing.contains(kAdapterConfig) && !GgufModelsIn(listing).empty();
}

absl::StatusOr<std::filesystem::path> ModelPathIn(const std::filesystem::path& folder,
                                                  const Listing& listing,
                                                  const WantedFiles& files) {
  if (!NeedsGguf(listing, files)) return folder;
  ASSIGN_OR_RETURN(const std::vector<std::string> parts, ChooseGgufFiles(listing, files.gguf_tag));
  return folder / parts[0];
}

absl::Status ProvideNeededFiles(
    const Listing& listing, const WantedFiles& files, const std::filesystem::path& folder,
    const std::function<absl::Status(std::span<const std::string>)>& provide) {
  if (NeedsGguf(listing, files)) {
    ASSIGN_OR_RETURN(const std::vector<std::string> parts,
                     ChooseGgufFiles(listing, files.gguf_tag));
    return provide(parts);
  }
  RETURN_IF_ERROR(CheckUsable(listing, files.kind));
  std::vector<std::string> names;
  for (const char* name : kSmallFiles) {
    if (listing.contains(name)) names.emplace_back(name);
  }
  if (files.kind == ModelFiles::kTokenizer) return provide(names);
  const bool sharded = !listing.contains(kWeights);
  names.emplace_back(sharded ? kWeightsIndex : kWeights);
  RETURN_IF_ERROR(provide(names));
  if (!sharded) return absl::OkStatus();
  ASSIGN_OR_RETURN(names, ShardNames(listing, folder / kWeightsIndex));
  return provide(names);
}

}  // namespace lockstep
