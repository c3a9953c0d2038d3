#include "compute_service/server/http/router.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <ctime>

#include "common/base/json_access.h"
#include "common/base/json_fields.h"
#include "common/rpc/security.h"
#include "compute_service/server/http/errors.h"
#include "compute_service/server/http/generation_response.h"
#include "generated/http_apis.h"
#include "generated/playground_page.h"

namespace lockstep::compute::http {

#define LOCKSTEP_DECLARE(name) Endpoint name##Endpoint();
LOCKSTEP_HTTP_APIS(LOCKSTEP_DECLARE)
#undef LOCKSTEP_DECLARE

namespace {

constexpr std::string_view kPlaygroundPath = "/";
constexpr std::string_view kModelsPath = "/v1/models";
constexpr std::string_view kModelPath = "/v1/models/";

class Ready final : public Response {
 public:
  explicit Ready(Part part) : part_(std::move(part)) {}

  std::optional<Part> Take() override { return std::move(part_); }

 private:
  Part part_;
};

std::unique_ptr<Response> Answer(Part part) { return std::make_unique<Ready>(std::move(part)); }

std::string Unescape(std::string_view path) {
  std::string text;
  for (size_t i = 0; i < path.size(); ++i) {
    unsigned char byte = path[i];
    if (const std::string_view digits = path.substr(i + 1, 2);
        byte == '%' && digits.size() == 2 &&
        std::from_chars(digits.begin(), digits.end(), byte, 16).ptr == digits.end()) {
      i += 2;
    }
    text += static_cast<char>(byte);
  }
  return text;
}

HttpError UnknownModel(std::string_view name, const ServedModel& model) {
  return {404,
          fmt::format("the model \"{}\" is not served here; \"{}\" is", Excerpt(name, 200),
                      model.name()),
          "model"};
}

std::vector<Endpoint> AllEndpoints() {
#define LOCKSTEP_CALL(name) name##Endpoint(),
  return {LOCKSTEP_HTTP_APIS(LOCKSTEP_CALL)};
#undef LOCKSTEP_CALL
}

// Checks the model's name and the number of outputs, which are alike in every API.
absl::StatusOr<std::unique_ptr<Translation>> Translate(const Endpoint& endpoint,
                                                       const json::object& body,
                                                       const Generator& generator,
                                                       const std::string& request_id) {
  std::string model_name;
  RETURN_IF_ERROR(ReadInto(body, "model", model_name));
  ASSIGN_OR_RETURN(std::unique_ptr<Translation> translation,
                   endpoint.translate(body, {generator.model(), request_id}));
  const std::vector<v1::Generation>& generations = translation->generations();
  if (const int64_t count = std::ssize(generations) * SampleCountOf(generations[0]);
      generations.size() > 1 && count > generator.max_sample_count()) {
    return InvalidField(
        "prompt", "with n, that makes {} outputs, but at most {} can run or wait (see --max-queue)",
        count, generator.max_sample_count());
  }
  return translation;
}

std::unique_ptr<Response> Serve(const Endpoint& endpoint, Generator& generator,
                                const Request& request, std::function<void()> wake) {
  const auto refuse = [&](const HttpError& error) {
    return Answer(ErrorPart(error, endpoint.write_error));
  };
  const absl::StatusOr<json::value> body =
      ParseJson(ReplaceLoneSurrogates(request.body), kDefaultMaxJsonDepth, HugeNumbers::kRefuse);
  if (!body.ok())
    return refuse({400, fmt::format("the body is not JSON: {}", Message(body.status()))});
  if (!body->is_object()) return refuse(ToHttpError(Expected("a JSON object", *body)));
  if (const json::value& name = Member(*body, "model");
      name.is_string() && StringOf(name) != generator.model().name()) {
    return refuse(UnknownModel(StringOf(name), generator.model()));
  }

  const std::string request_id = NewRequestId();
  const auto refuse_request = [&](const absl::Status& status) {
    HttpError error = ToHttpError(status);
    if (std::string field = FieldOf(status); body->get_object().contains(field))
      error.field = std::move(field);
    return refuse(error);
  };
  if (endpoint.answer != nullptr) {
    const auto reply = endpoint.answer(body->get_object(), {generator.model(), request_id});
    return reply.ok() ? Answer({.bytes = WriteJson(*reply)}) : refuse_request(reply.status());
  }
  auto translation = Translate(endpoint, body->get_object(), generator, request_id);
  if (!translation.ok()) return refuse_request(translation.status());
  return StartGeneration(
      generator,
      {*std::move(translation), endpoint.write_error, request_id, TenantOf(request.authorization)},
      std::move(wake));
}

class Router final : public Handler {
 public:
  explicit Router(RouterDependencies backing) : backing_(std::move(backing)) {}

  std::optional<HttpError> CheckHeaders(const Request& request) override {
    const std::string& path = request.path;
    const bool is_public = path == kHealthPath || path == kPlaygroundPath;
    if (!is_public) {
      const absl::Status status = backing_.authenticate(request.authorization);
      if (!status.ok()) return ToHttpError(status);
    }
    const bool is_posted = FindEndpoint(path) != nullptr;
    if (!is_posted && !is_public && path != kModelsPath && !path.starts_with(kModelPath)) {
      std::vector<std::string_view> paths(endpoints_.size());
      std::ranges::transform(endpoints_, paths.begin(), &Endpoint::path);
      return HttpError{404, fmt::format("there is no {}; the routes are {} and {}",
                                        Excerpt(path, 100), fmt::join(paths, ", "), kModelsPath)};
    }
    if (is_posted ? request.method == "POST" : request.method == "GET" || request.method == "HEAD")
      return std::nullopt;
    return HttpError{405,
                     fmt::format("{} takes {}", Excerpt(path, 100), is_posted ? "POST" : "GET")};
  }

  Part Refusal(std::string_view path, const HttpError& error) const override {
    const auto endpoint = std::ranges::find_if(
        endpoints_, [&](const Endpoint& each) { return path.starts_with(each.path); });
    return ErrorPart(error,
                     endpoint == endpoints_.end() ? WriteOpenAiError : endpoint->write_error);
  }

  std::unique_ptr<Response> Handle(const Request& request, std::function<void()> wake) override {
    if (request.path == kPlaygroundPath)
      return Answer({.type = ContentType::kPage, .bytes = kPlaygroundPage});
    const absl::StatusOr<Generator*> generator = backing_.generator();
    if (!generator.ok()) return Answer(Refusal(request.path, ToHttpError(generator.status())));
    if (const Endpoint* endpoint = FindEndpoint(request.path))
      return Serve(*endpoint, **generator, request, std::move(wake));
    if (request.path != kHealthPath)
      return Answer(DescribeModel((*generator)->model(), request.path));
    return Answer(backing_.is_serving() ? Part{.bytes = "{}"}
                                        : ErrorPart({503, "the service is not serving"}));
  }

 private:
  Part DescribeModel(const ServedModel& model, std::string_view path) const {
    const json::object entry = {{"id", model.name()},
                                {"object", "model"},
                                {"created", start_time_},
                                {"owned_by", "lockstep"},
                                {"max_model_len", model.engine().plan().context_token_count},
                                {"system_fingerprint", model.fingerprint()}};
    if (path.size() > kModelPath.size()) {
      const std::string name = Unescape(path.substr(kModelPath.size()));
      return name == model.name() ? Part{.bytes = WriteJson(entry)}
                                  : ErrorPart(UnknownModel(name, model));
    }
    json::object list = {{"object", "list"}};
    list["data"].emplace_array().emplace_back(entry);
    return {.bytes = WriteJson(list)};
  }

  const Endpoint* FindEndpoint(std::string_view path) const {
    const auto found = std::ranges::find(endpoints_, path, &Endpoint::path);
    return found == endpoints_.end() ? nullptr : &*found;
  }

  const std::vector<Endpoint> endpoints_ = AllEndpoints();
  const RouterDependencies backing_;
  const int64_t start_time_ = std::time(nullptr);
};

}  // namespace

std::unique_ptr<Handler> CreateRouter(RouterDependencies backing) {
  return std::make_unique<Router>(std::move(backing));
}

}  // namespace lockstep::compute::http
