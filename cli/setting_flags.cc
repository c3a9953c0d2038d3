#include "cli/setting_flags.h"

#include <cstdlib>
#include <limits>

#include "common/base/utf8.h"
#include "compute_service/api/field_table.h"
#include "lockstep/compute/v1/compute.pb.h"

namespace lockstep {

void SettingFlags::AddTo(Command& command) {
  using google::protobuf::FieldDescriptor;
  for (const compute::RequestField& field : compute::SettingFields()) {
    if (!field.flag) continue;
    const Flag flag = {field.flag->name, field.flag->value_name, field.flag->help};
    Value& value = values_[field.name];
    const auto add_number = [&]<typename Number>(std::optional<Number>& target) {
      command.AddNumber(flag, target, static_cast<Number>(field.flag->min),
                        field.flag->max ? static_cast<Number>(*field.flag->max)
                                        : std::numeric_limits<Number>::max());
    };
    switch (compute::v1::Generation::descriptor()
                ->FindFieldByName(std::string(field.name))
                ->cpp_type()) {
      case FieldDescriptor::CPPTYPE_BOOL:
        command.AddSwitch(flag, value.emplace<bool>());
        break;
      case FieldDescriptor::CPPTYPE_INT32:
        add_number(value.emplace<std::optional<int>>());
        break;
      case FieldDescriptor::CPPTYPE_UINT64:
        add_number(value.emplace<std::optional<uint64_t>>());
        break;
      case FieldDescriptor::CPPTYPE_FLOAT:
        add_number(value.emplace<std::optional<double>>());
        break;
      case FieldDescriptor::CPPTYPE_STRING:
        command.AddList(flag, Command::Repeat::kFlag, value.emplace<std::vector<std::string>>());
        break;
      default:
        std::abort();  // The table gives a flag to a field of a type that flags cannot set yet.
    }
  }
}

absl::StatusOr<json::object> SettingFlags::Read() const {
  json::object fields;
  for (const compute::RequestField& field : compute::SettingFields()) {
    if (!field.flag) continue;
    const auto add = [&]<typename T>(const T& value) -> absl::Status {
      if constexpr (std::is_same_v<T, bool>) {
        if (value) fields[field.name] = true;
      } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
        for (const std::string& text : value)
          RETURN_IF_ERROR(At(field.flag->name, CheckUtf8(text)));
        if (!value.empty()) fields[field.name] = json::array(value.begin(), value.end());
      } else if (value) {
        fields[field.name] = *value;
      }
      return absl::OkStatus();
    };
    RETURN_IF_ERROR(std::visit(add, values_.at(field.name)));
  }
  return fields;
}

}  // namespace lockstep
