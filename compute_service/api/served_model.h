// A loaded model: its tokenizer, its chat template and its engine. Thread-safe.

#pragma once

#include <memory>
#include <string>

#include "common/hub/hub.h"
#include "compute_service/api/prompt.h"
#include "compute_service/api/request_defaults.h"
#include "compute_service/engine/engine.h"
#include "lockstep/compute/v1/compute.pb.h"

namespace lockstep::compute {

// Locates a model, downloading it if necessary, and checks that its architecture is supported.
absl::StatusOr<ModelLocation> FetchModel(const std::string& model);

struct ModelOptions {
  std::string model;        // A folder or a Hugging Face name.
  std::string served_name;  // If empty, `model` is used as typed.
  std::string chat_template_file;
  std::string draft_model;           // Named as `model` is. May be empty.
  std::function<void()> on_fetched;  // Called between the download and the loading. May be null.
  // The defaults of requests.
  bool forces_end = false;
  std::string date;  // If empty, today's date in UTC.
  EngineOptions engine;
};

class ServedModel {
 public:
  // Downloads the model if need be.
  static absl::StatusOr<ServedModel> Load(const ModelOptions& options);

  // The current defaults. They are not constant, because the date may change.
  RequestDefaults Defaults() const;

  v1::GetModelInfoResponse Describe() const;

  // Returns a summary with the fields that describe the model filled in.
  v1::Summary StartSummary() const;

  const std::string& name() const { return name_; }
  const PromptEncoder& prompts() const { return prompts_; }
  Engine& engine() const { return *engine_; }
  const std::string& fingerprint() const { return fingerprint_; }

 private:
  ServedModel(std::string name, std::string revision, PromptEncoder prompts,
              std::unique_ptr<Engine> engine, RequestDefaults defaults);

  std::string name_;
  std::string revision_;
  PromptEncoder prompts_;
  std::unique_ptr<Engine> engine_;
  std::string fingerprint_;
  RequestDefaults defaults_;  // Without a date, unless the operator fixed one.
};

}  // namespace lockstep::compute
