// A program's command line. Each flag --some-name may also be set as LOCKSTEP_SOME_NAME; what is
// typed wins. A flag writes to its target during Parse, and the target's first value is its
// default.

#pragma once

#include <charconv>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "common/base/status.h"

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace lockstep {

struct Flag {
  std::string name;        // "--max-tokens". Without dashes, it is a positional argument.
  std::string value_name;  // "N"; empty for a switch.
  std::string help;
};

// Reads a decimal number in [min, max].
template <typename Number>
absl::StatusOr<Number> ParseNumber(std::string_view text, Number min, Number max) {
  Number number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error == std::errc() && end == text.end() && number >= min && number <= max) return number;
  return InvalidArgument("\"{}\" is not a {} from {} to {}", text,
                         std::is_integral_v<Number> ? "whole number" : "number", min, max);
}

class Command {
 public:
  enum class Repeat {
    kFlag,    // --stop A --stop B
    kValues,  // The same, or --choice A B
  };

  Command(const std::string& program, const std::string& description);
  ~Command();

  // A command that has subcommands needs one of them.
  Command& AddSubcommand(const std::string& name, const std::string& description);

  // Command lines for the end of the help.
  void SetExamples(const std::vector<std::string>& examples);

  // The heading under which the help lists the flags that follow.
  void BeginGroup(std::string heading) { group_ = std::move(heading); }

  void AddSwitch(const Flag& flag, bool& target);
  // An empty value is refused, unless the target is optional and so can tell it from none.
  void AddText(const Flag& flag, std::string& target);
  void AddText(const Flag& flag, std::optional<std::string>& target);
  void AddList(const Flag& flag, Repeat repeat, std::vector<std::string>& target);

  template <typename Number>
  void AddNumber(const Flag& flag, Number& target, Number min,
                 Number max = std::numeric_limits<Number>::max()) {
    Add(flag, NumberSetter(target, min, max), fmt::format("{}", target));
  }

  template <typename Number>
  void AddNumber(const Flag& flag, std::optional<Number>& target, Number min,
                 Number max = std::numeric_limits<Number>::max()) {
    Add(flag, NumberSetter(target, min, max), "");
  }

  // At most one of these flags may be set. Typing one hides the others' environment variables.
  void AllowOne(const std::vector<std::string>& names);
  // As AllowOne, and one must be set.
  void RequireOne(const std::vector<std::string>& names);

  // Returns an exit status if the program is over: help was asked for, or the usage is wrong.
  std::optional<int> Parse(int argument_count, const char* const* arguments);

  // After Parse: whether this subcommand was named.
  bool is_chosen() const;
  // After Parse: whether the flag was given on the command line. A flag that does not apply is an
  // error only in that case, since environment variables apply to every command.
  bool IsTyped(const std::string& name) const;
  // After Parse: a flag of that group that was typed, if any was.
  std::optional<std::string> FindTyped(std::string_view group) const;

 private:
  using Setter = std::function<absl::Status(const std::string&)>;

  struct Entry {
    std::string name;
    CLI::Option* option;
    Setter set;
  };

  struct Alternatives {
    std::vector<std::string> names;
    bool is_required;
  };

  explicit Command(std::shared_ptr<CLI::App> app);

  template <typename Target, typename Number>
  static Setter NumberSetter(Target& target, Number min, Number max) {
    return [&target, min, max](const std::string& text) -> absl::Status {
      ASSIGN_OR_RETURN(target, ParseNumber(text, min, max));
      return absl::OkStatus();
    };
  }

  CLI::Option& Add(const Flag& flag, Setter set, const std::string& shown_default);
  // The flag's value in the environment, or nullptr if it has none or is overruled.
  const char* FindInEnvironment(const std::string& name) const;
  // "; did you mean ...?" if a flag or a command is spelled almost like `word`.
  std::string Suggest(std::string_view word) const;
  absl::Status CheckAlternatives() const;
  absl::Status Apply() const;

  std::shared_ptr<CLI::App> app_;
  std::string group_ = "Options";
  std::vector<Entry> entries_;
  std::vector<Alternatives> alternatives_;
  std::vector<std::unique_ptr<Command>> subcommands_;
};

}  // namespace lockstep
