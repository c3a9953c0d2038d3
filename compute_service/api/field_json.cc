#include "compute_service/api/field_json.h"

#include <google/protobuf/reflection.h>

#include <charconv>
#include <cstdlib>
#include <map>

#include "common/base/json_fields.h"
#include "common/program/flags.h"

namespace lockstep::compute {
namespace {

namespace protobuf = google::protobuf;

// Calls visit(T{}, get, set) with the field's C++ type, and the methods of Reflection for it.
template <typename Visit>
auto VisitFieldType(const protobuf::FieldDescriptor& field, Visit visit) {
  using protobuf::Reflection;
  switch (field.cpp_type()) {
    case protobuf::FieldDescriptor::CPPTYPE_BOOL:
      return visit(bool{}, &Reflection::GetBool,
                   [](auto* own, auto&&... all) { own->SetBool(all...); });
    case protobuf::FieldDescriptor::CPPTYPE_INT32:
      return visit(int32_t{}, &Reflection::GetInt32,
                   [](auto* own, auto&&... all) { own->SetInt32(all...); });
    case protobuf::FieldDescriptor::CPPTYPE_UINT32:
      return visit(uint32_t{}, &Reflection::GetUInt32,
                   [](auto* own, auto&&... all) { own->SetUInt32(all...); });
    case protobuf::FieldDescriptor::CPPTYPE_UINT64:
      return visit(uint64_t{}, &Reflection::GetUInt64,
                   [](auto* own, auto&&... all) { own->SetUInt64(all...); });
    case protobuf::FieldDescriptor::CPPTYPE_FLOAT:
      return visit(float{}, &Reflection::GetFloat,
                   [](auto* own, auto&&... all) { own->SetFloat(all...); });
    case protobuf::FieldDescriptor::CPPTYPE_STRING:
      return visit(std::string(), &Reflection::GetString,
                   [](auto* own, auto&&... all) { own->SetString(all...); });
    default:
      std::abort();  // The table names a field of a type that has no JSON form yet.
  }
}

const protobuf::FieldDescriptor& DescriptorOf(const protobuf::Message& message,
                                              std::string_view name) {
  return *message.GetDescriptor()->FindFieldByName(std::string(name));
}

// A map goes from token ids to numbers.
absl::Status ReadTokenMap(const json::value& value, const protobuf::FieldDescriptor& field,
                          protobuf::Message& message) {
  if (!value.is_object()) return Expected("an object such as {\"42\": -100}", value);
  std::map<int, float> numbers;  // "7" and "07" are one token.
  for (const auto& member : value.get_object()) {
    ASSIGN_OR_RETURN(const int token, ParseNumber(std::string_view(member.key()), 0, INT32_MAX));
    ASSIGN_OR_RETURN(numbers[token], As<float>(member.value()));
  }
  for (const auto& [token, number] : numbers) {
    protobuf::Message& entry = *message.GetReflection()->AddMessage(&message, &field);
    entry.GetReflection()->SetInt32(&entry, &DescriptorOf(entry, "key"), token);
    entry.GetReflection()->SetFloat(&entry, &DescriptorOf(entry, "value"), number);
  }
  return absl::OkStatus();
}

json::object WriteTokenMap(const protobuf::FieldDescriptor& field,
                           const protobuf::Message& message) {
  std::map<int, float> numbers;
  for (int i = 0; i < message.GetReflection()->FieldSize(message, &field); ++i) {
    const protobuf::Message& entry =
        message.GetReflection()->GetRepeatedMessage(message, &field, i);
    numbers[entry.GetReflection()->GetInt32(entry, &DescriptorOf(entry, "key"))] =
        entry.GetReflection()->GetFloat(entry, &DescriptorOf(entry, "value"));
  }
  json::object written;
  for (const auto& [token, number] : numbers)
    written[std::to_string(token)] = ShortestDouble(number);
  return written;
}

absl::Status ReadField(const json::value& value, const protobuf::FieldDescriptor& field,
                       protobuf::Message& message) {
  if (field.is_map()) return ReadTokenMap(value, field, message);
  return VisitFieldType(field, [&]<typename T>(const T&, auto /*get*/, auto set) -> absl::Status {
    if (!field.is_repeated()) {
      ASSIGN_OR_RETURN(const T item, As<T>(value));
      set(message.GetReflection(), &message, &field, item);
      return absl::OkStatus();
    }
    // As in OpenAI's API, one string may stand for a list of one.
    const bool is_single = std::is_same_v<T, std::string> && value.is_string();
    ASSIGN_OR_RETURN(const auto items, is_single ? As<std::vector<T>>(json::array(1, value))
                                                 : As<std::vector<T>>(value));
    const auto list = message.GetReflection()->GetMutableRepeatedFieldRef<T>(&message, &field);
    for (const T& item : items) list.Add(item);
    return absl::OkStatus();
  });
}

// Null if the field is not set.
json::value WriteField(const protobuf::FieldDescriptor& field, const protobuf::Message& message) {
  const protobuf::Reflection& reflection = *message.GetReflection();
  if (field.is_repeated() ? reflection.FieldSize(message, &field) == 0
                          : !reflection.HasField(message, &field)) {
    return nullptr;
  }
  if (field.is_map()) return WriteTokenMap(field, message);
  return VisitFieldType(field, [&]<typename T>(const T&, auto get, auto /*set*/) -> json::value {
    const auto write = [](const T& item) {
      if constexpr (std::is_same_v<T, float>) {
        return json::value(ShortestDouble(item));
      } else {
        return json::value(item);
      }
    };
    if (!field.is_repeated()) {
      const T item = (reflection.*get)(message, &field);
      // Protocol Buffers take -0.0 for a value that is set.
      return item == T() && !field.has_presence() ? json::value() : write(item);
    }
    const auto list = reflection.GetRepeatedFieldRef<T>(message, &field);
    json::array items;
    for (int i = 0; i < list.size(); ++i) items.push_back(write(list.Get(i)));
    return items;
  });
}

}  // namespace

absl::Status ReadFields(std::span<const RequestField> fields, const json::object& request,
                        google::protobuf::Message& message) {
  for (const RequestField& field : fields) {
    if (const json::value* value = Find(request, field.name)) {
      RETURN_IF_ERROR(
          AtField(field.name, ReadField(*value, DescriptorOf(message, field.name), message)));
    }
  }
  return absl::OkStatus();
}

void WriteFields(std::span<const RequestField> fields, const google::protobuf::Message& message,
                 json::object& request) {
  for (const RequestField& field : fields) {
    if (!field.is_in_receipt) continue;
    json::value value = WriteField(DescriptorOf(message, field.name), message);
    if (!value.is_null()) request[field.name] = std::move(value);
  }
}

double ShortestDouble(float number) {
  const std::string text = fmt::format("{}", number);
  double shortest = 0;
  std::from_chars(text.data(), text.data() + text.size(), shortest);
  return static_cast<float>(shortest) == number ? shortest : number;
}

}  // namespace lockstep::compute
