#include "compute_service/server/http/api.h"

#include <charconv>
#include <ctime>

#include "common/base/json_fields.h"
#include "common/rpc/security.h"
#include "compute_service/server/http/completion.h"
#include "compute_service/server/http/errors.h"

namespace lockstep::compute::http {
namespace {

constexpr std::string_view kChatPath = "/v1/chat/completions";
constexpr std::string_view kCompletionPath = "/v1/completions";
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

Part UnknownModel(std::string_view name, const ServedModel& model) {
  return ErrorPart(404,
                   fmt::format("the model \"{}\" is not served here; \"{}\" is", Excerpt(name, 200),
                               model.name()),
                   "model");
}

class Api final : public Handler {
 public:
  explicit Api(Backing backing) : backing_(std::move(backing)) {}

  std::optional<Part> Screen(const Request& request) override {
    const std::string& path = request.path;
    if (path != kHealthPath) {
      if (const absl::Status status = backing_.authenticate(request.authorization); !status.ok())
        return ErrorPart(status);
    }
    const bool is_posted = path == kChatPath || path == kCompletionPath;
    if (!is_posted && path != kModelsPath && !path.starts_with(kModelPath) && path != kHealthPath) {
      return ErrorPart(
          404, fmt::format("there is no {}; the routes are {}, {} and {}", Excerpt(path, 100),
                           kChatPath, kCompletionPath, kModelsPath));
    }
    if (is_posted ? request.method == "POST" : request.method == "GET" || request.method == "HEAD")
      return std::nullopt;
    return ErrorPart(405,
                     fmt::format("{} takes {}", Excerpt(path, 100), is_posted ? "POST" : "GET"));
  }

  std::unique_ptr<Response> Handle(const Request& request, std::function<void()> wake) override {
    const absl::StatusOr<Generator*> generator = backing_.generator();
    if (!generator.ok()) return Answer(ErrorPart(generator.status()));
    if (request.method == "POST") return Complete(**generator, request, std::move(wake));
    if (request.path != kHealthPath)
      return Answer(DescribeModel((*generator)->model(), request.path));
    return Answer(backing_.is_serving() ? Part{.bytes = "{}"}
                                        : ErrorPart(503, "the service is not serving"));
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
      return name == model.name() ? Part{.bytes = WriteJson(entry)} : UnknownModel(name, model);
    }
    json::object list = {{"object", "list"}};
    list["data"].emplace_array().emplace_back(entry);
    return {.bytes = WriteJson(list)};
  }

  static std::unique_ptr<Response> Complete(Generator& generator, const Request& request,
                                            std::function<void()> wake) {
    const absl::StatusOr<json::value> body =
        ParseJson(request.body, kDefaultMaxJsonDepth, HugeNumbers::kRefuse);
    if (!body.ok())
      return Answer(
          ErrorPart(400, fmt::format("the body is not JSON: {}", Message(body.status()))));
    if (!body->is_object()) return Answer(ErrorPart(Expected("a JSON object", *body)));
    const json::object& fields = body->get_object();
    std::string name = generator.model().name();
    const absl::Status named = ReadInto(fields, "model", name);
    if (name != generator.model().name()) return Answer(UnknownModel(name, generator.model()));
    absl::StatusOr<Order> order =
        named.ok()
            ? Order::Read(request.path == kChatPath ? Route::kChat : Route::kCompletion, fields)
            : named;
    if (order.ok()) {
      const auto prompt_count = std::ssize(order->generations);
      if (const int64_t count = prompt_count * SampleCountOf(order->generations[0]);
          prompt_count > 1 && count > generator.place_count()) {
        order = InvalidArgument(
            "prompt: with n, that makes {} outputs, but at most {} can run or wait (see "
            "--max-queue)",
            count, generator.place_count());
      }
    }
    if (order.ok()) {
      return StartCompletion(generator, *std::move(order), TenantOf(request.authorization),
                             std::move(wake));
    }
    const std::string_view message = Message(order.status());
    const std::string_view field = message.substr(0, message.find_first_of(":["));
    return Answer(ErrorPart(order.status(), fields.contains(field) ? field : ""));
  }

  const Backing backing_;
  const int64_t start_time_ = std::time(nullptr);
};

}  // namespace

std::unique_ptr<Handler> CreateApi(Backing backing) {
  return std::make_unique<Api>(std::move(backing));
}

}  // namespace lockstep::compute::http
