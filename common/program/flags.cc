#include "common/program/flags.h"

#include <fmt/ranges.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <numeric>

#include "common/program/logs.h"
#include "common/program/process.h"

namespace lockstep {
namespace {

// CLI11 cuts a value such as "[a,b]" into pieces when a flag's values are unbounded.
constexpr int kMaxValueCount = 1 << 20;

constexpr char kFooter[] =
    "Each flag can also be set in the environment: --some-flag as LOCKSTEP_SOME_FLAG.";

// The fewest letters to add, drop or change.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t changed = diagonal + (letter == b[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({changed, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

std::string VariableName(const std::string& flag_name) {
  std::string name = "LOCKSTEP_";
  for (const unsigned char c : flag_name.substr(2)) name += c == '-' ? '_' : std::toupper(c);
  return name;
}

absl::StatusOr<bool> ParseSwitch(const std::string& text) {
  const std::string word = CLI::detail::to_lower(text);
  if (word == "1" || word == "true" || word == "yes" || word == "on") return true;
  if (word == "0" || word == "false" || word == "no" || word == "off") return false;
  return InvalidArgument("\"{}\" is neither true nor false", text);
}

// Says "TEXT..." for a list, where CLI11 would state its bounds.
class HelpFormatter : public CLI::Formatter {
 public:
  HelpFormatter() { column_width(34); }

  std::string make_option_opts(const CLI::Option* option) const override {
    std::string text = option->get_type_name().empty() ? "" : " " + option->get_type_name();
    if (!option->get_default_str().empty()) text += " [" + option->get_default_str() + "]";
    return option->get_positional() ? "" : text;
  }
};

}  // namespace

Command::Command(const std::string& program, const std::string& description)
    : app_(std::make_shared<CLI::App>(description, program)) {
  app_->formatter(std::make_shared<HelpFormatter>());
  app_->footer(kFooter);
  app_->set_version_flag("--version", fmt::format("{} {}", program, Version()));
}

Command::Command(std::shared_ptr<CLI::App> app) : app_(std::move(app)) {}

Command::~Command() = default;

Command& Command::AddSubcommand(const std::string& name, const std::string& description) {
  app_->require_subcommand(0, 1);
  std::shared_ptr<CLI::App> app(app_, app_->add_subcommand(name, description));
  return *subcommands_.emplace_back(new Command(std::move(app)));
}

void Command::SetExamples(const std::vector<std::string>& examples) {
  app_->footer(fmt::format("Examples:\n  {}\n\n{}", fmt::join(examples, "\n  "), kFooter));
}

std::string Command::Suggest(std::string_view word) const {
  std::vector<std::string> names = {"--help"};
  for (const auto& subcommand : subcommands_) {
    if (subcommand->is_chosen()) return subcommand->Suggest(word);
    names.push_back(subcommand->app_->get_name());
  }
  for (const Entry& entry : entries_) {
    if (entry.name.starts_with("--")) names.push_back(entry.name);
  }
  word = word.substr(0, word.find('='));
  const auto distance = [&](const std::string& name) {
    // A part of a name, such as --schema or --temp, ranks just behind a typo of one letter.
    const bool is_part =
        word.size() > 4 && word.starts_with("--") && name.find(word.substr(2)) != std::string::npos;
    return std::min(2 * EditDistance(word, name), is_part ? size_t{3} : SIZE_MAX);
  };
  const size_t least = distance(std::ranges::min(names, {}, distance));
  if (least > std::min<size_t>(4, word.size() - 1)) return "";
  std::erase_if(names, [&](const std::string& name) { return distance(name) > least; });
  return fmt::format("; did you mean {}?", fmt::join(names, " or "));
}

CLI::Option& Command::Add(const Flag& flag, Setter set, const std::string& shown_default) {
  CLI::Option* option = flag.value_name.empty() ? app_->add_flag(flag.name)
                                                : app_->add_option(flag.name)->expected(1);
  option->description(flag.help)->type_name(flag.value_name)->default_str(shown_default);
  if (flag.name.starts_with("--")) option->group(group_)->take_last();
  entries_.push_back({.name = flag.name, .option = option, .set = std::move(set)});
  return *option;
}

void Command::AddSwitch(const Flag& flag, bool& target) {
  const auto set = [&target](const std::string& text) -> absl::Status {
    ASSIGN_OR_RETURN(target, ParseSwitch(text));
    return absl::OkStatus();
  };
  Add(flag, set, "");
}

void Command::AddText(const Flag& flag, std::string& target) {
  const auto set = [&target](const std::string& text) {
    target = text;
    return text.empty() ? InvalidArgument("the value is empty") : absl::OkStatus();
  };
  Add(flag, set, target);
}

void Command::AddText(const Flag& flag, std::optional<std::string>& target) {
  const auto set = [&target](const std::string& text) {
    target = text;
    return absl::OkStatus();
  };
  Add(flag, set, "");
}

void Command::AddList(const Flag& flag, Repeat repeat, std::vector<std::string>& target) {
  const auto set = [&target](const std::string& text) {
    target.push_back(text);
    return absl::OkStatus();
  };
  Add(flag, set, "").expected(1, repeat == Repeat::kValues ? kMaxValueCount : 1)->take_all();
}

void Command::AllowOne(const std::vector<std::string>& names) {
  alternatives_.push_back({.names = names, .is_required = false});
}

void Command::RequireOne(const std::vector<std::string>& names) {
  alternatives_.push_back({.names = names, .is_required = true});
}

std::optional<int> Command::Parse(int argument_count, const char* const* arguments) {
  absl::Status status;
  try {
    app_->parse(argument_count, arguments);
    status = Apply();
  } catch (const CLI::Success& request) {
    return app_->exit(request);
  } catch (const CLI::ExtrasError&) {
    const bool lacks_command = !subcommands_.empty() && app_->get_subcommands().empty();
    const std::string word = app_->remaining(true).at(0);
    status = lacks_command ? Apply() : InvalidArgument("\"{}\" is not expected here", word);
    status = InvalidArgument("{}{}", Message(status), Suggest(word));
  } catch (const CLI::ParseError& error) {
    status = InvalidArgument("{}", error.what());
  }
  if (status.ok()) return std::nullopt;
  SetUpLogs(LogStyle::kCommand);
  return Conclude(InvalidArgument("{} (see --help)", Message(status)));
}

bool Command::is_chosen() const { return app_->parsed(); }

std::optional<std::string> Command::FindTyped(std::string_view group) const {
  for (const Entry& entry : entries_) {
    if (entry.option->get_group() == group && entry.option->count() > 0) return entry.name;
  }
  return std::nullopt;
}

bool Command::IsTyped(const std::string& name) const { return app_->count(name) > 0; }

const char* Command::FindInEnvironment(const std::string& name) const {
  if (!name.starts_with("--") || IsTyped(name)) return nullptr;
  for (const Alternatives& alternatives : alternatives_) {
    const std::vector<std::string>& names = alternatives.names;
    if (std::ranges::count(names, name) > 0 &&
        std::ranges::any_of(names, [&](const std::string& other) { return IsTyped(other); })) {
      return nullptr;
    }
  }
  const char* value = std::getenv(VariableName(name).c_str());
  return value != nullptr && *value != '\0' ? value : nullptr;
}

absl::Status Command::CheckAlternatives() const {
  for (const auto& [names, is_required] : alternatives_) {
    std::vector<std::string> set;
    for (const std::string& name : names) {
      if (IsTyped(name)) set.push_back(name);
      if (FindInEnvironment(name) != nullptr) set.push_back(VariableName(name));
    }
    if (set.size() > 1) return InvalidArgument("{} cannot be used with {}", set[0], set[1]);
    if (set.empty() && is_required) {
      return InvalidArgument("{} is required", fmt::join(names, " or "));
    }
  }
  return absl::OkStatus();
}

absl::Status Command::Apply() const {
  RETURN_IF_ERROR(CheckAlternatives());
  for (const Entry& entry : entries_) {
    for (const std::string& value : entry.option->results()) {
      RETURN_IF_ERROR(At(entry.name, entry.set(value)));
    }
    if (const char* value = FindInEnvironment(entry.name)) {
      RETURN_IF_ERROR(At(VariableName(entry.name), entry.set(value)));
    }
  }
  std::vector<std::string> names;
  for (const auto& subcommand : subcommands_) {
    if (subcommand->is_chosen()) return subcommand->Apply();
    names.push_back(subcommand->app_->get_name());
  }
  if (names.empty()) return absl::OkStatus();
  return InvalidArgument("name a command: {}", fmt::join(names, ", "));
}

}  // namespace lockstep
