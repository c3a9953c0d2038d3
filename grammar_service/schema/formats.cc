#include "grammar_service/schema/formats.h"

#include <string>

#include "grammar_service/regex/machine.h"
#include "grammar_service/schema/keywords.h"
#include "grammar_service/schema/partial_formats.h"

namespace lockstep::grammar {
namespace {

// Which texts of a format: all, or those that the default reading writes. It writes `T` and `Z` in
// upper case, and bounds each run of digits so that a model cannot loop in it.
enum class Texts { kAll, kWritten };

// A fraction of a second then reaches nanoseconds.
constexpr int64_t kMaxRunDigitCount = 9;
constexpr int64_t kMaxHostnameLength = 253;

std::string Digits(Texts texts) {
  return texts == Texts::kAll ? R"(\d+)" : fmt::format(R"(\d{{1,{}}})", kMaxRunDigitCount);
}

// RFC 3339 has a 60th second only in the last minute of a day in UTC, so the offset follows from
// the hour and the minute. A state is the count of bytes read, times 10,000, plus their digits.
class LeapSeconds : public Machine {
 public:
  explicit LeapSeconds(Texts texts) : texts_(texts) {}

  TermId TermOf(int64_t size_bytes, int64_t digits, TermPool& terms) {
    const std::string_view next = size_bytes == 0                  ? "012"
                                  : size_bytes == 2                ? ":"
                                  : size_bytes == 3                ? "012345"
                                  : size_bytes == 1 && digits == 2 ? "0123"
                                                                   : kDigits;
    const int64_t state = size_bytes * kScale + digits;
    const std::string read = fmt::format("{:0{}}", digits, size_bytes - size_bytes / 3);
    const bool may_be_utc = size_bytes == 0 || std::string_view("2359").starts_with(read);
    return terms.OfMachine(
        {.kind = TermKind::kMachine,
         .min_length = static_cast<int32_t>((may_be_utc ? 9 : 14) - size_bytes),
         .max_rest_length = 14,
         .machine = this,
         .machine_state = state,
         .first = ByteSet::Of(next),
         .fingerprint = Fingerprinter().Add(texts_ == Texts::kAll ? ':' : ';', state).Finish()});
  }

  TermId Derive(int64_t state, uint8_t byte, TermPool& terms) override {
    const int64_t digits = byte == ':' ? state % kScale : state % kScale * 10 + (byte - '0');
    if (state / kScale < 4) return TermOf(state / kScale + 1, digits, terms);
    constexpr int64_t kDay = 24 * 60;
    const int64_t minute = digits / 100 * 60 + digits % 100;
    const auto offset = [&](char sign, int64_t size) {
      return terms.Literal(fmt::format("{}{:02}:{:02}", sign, size / 60, size % 60));
    };
    const bool is_all = texts_ == Texts::kAll;
    const TermId zone =
        terms.Union({offset('+', (minute + 1) % kDay), offset('-', kDay - 1 - minute),
                     minute == kDay - 1 ? terms.Bytes(ByteSet::Of(is_all ? "Zz" : "Z")) : kNoText});
    const TermId fraction =
        terms.Concat(terms.Literal("."), terms.Repeat(terms.Bytes(ByteSet::Of(kDigits)), 1,
                                                      is_all ? kUnbounded : kMaxRunDigitCount));
    return terms.Sequence({terms.Literal(":60"), terms.Optional(fraction), zone});
  }

  void SplitClasses(TermPool& terms) override {
    for (const char byte : std::string_view("0123456789:")) terms.Literal({&byte, 1});
  }

 private:
  static constexpr int64_t kScale = 10'000;
  static constexpr std::string_view kDigits = "0123456789";

  Texts texts_;
};

TermId Times(Texts texts, FormatMode mode, Patterns& patterns) {
  // They have no state of their own.
  static LeapSeconds all_leap_seconds(Texts::kAll);
  static LeapSeconds written_leap_seconds(Texts::kWritten);
  LeapSeconds& leap_seconds = texts == Texts::kAll ? all_leap_seconds : written_leap_seconds;
  TermPool& terms = patterns.terms();
  leap_seconds.SplitClasses(terms);
  const std::string pattern = fmt::format(
      fmt::runtime(mode == FormatMode::kBesidePattern ? R"({0}(:[0-5]\d(\.{1})?)?({2}|[+-]{0})?)"
                                                      : R"({0}:[0-5]\d(\.{1})?({2}|[+-]{0}))"),
      R"(([01]\d|2[0-3]):[0-5]\d)", Digits(texts), texts == Texts::kAll ? "[Zz]" : "Z");
  return terms.Union({patterns.Whole(pattern), leap_seconds.TermOf(0, 0, terms)});
}

// Year 0 is left out, since few date libraries have it.
constexpr std::string_view kDate =
    R"(([1-9]\d\d\d|0([1-9]\d\d|0([1-9]\d|0[1-9])))-)"
    R"(((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))"
    R"(|(\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)-02-29)";
constexpr std::string_view kPointer = "(/([^/~]|~[01])*)*";
constexpr std::string_view kPercentEscape = "%[0-9A-Fa-f]{2}";

std::string Duration(Texts texts) {
  const std::string time = fmt::format("T({0}H({0}M({0}S)?)?|{0}M({0}S)?|{0}S)", Digits(texts));
  return fmt::format("P(({1}Y({1}M({1}D)?)?|{1}M({1}D)?|{1}D)({0})?|{0}|{1}W)", time,
                     Digits(texts));
}

std::string RelativePointer(Texts texts) {
  const std::string more =
      texts == Texts::kAll ? "*" : fmt::format("{{0,{}}}", kMaxRunDigitCount - 1);
  return fmt::format(R"((0|[1-9]\d{})(#|{}))", more, kPointer);
}

std::string Ipv4() {
  return fmt::format(R"(({0}\.){{3}}{0})", R"((25[0-5]|(2[0-4]|1\d|[1-9]|)\d))");
}

std::string Ipv6() {
  const std::string group = "[0-9A-Fa-f]{1,4}";
  // Up to `count` groups, the last two of which may be an IPv4 address.
  const auto tail = [&](int count) {
    std::string ways = count == 0 ? "" : fmt::format("({0}:){{0,{1}}}{0}", group, count - 1);
    if (count >= 2) ways += fmt::format("|({}:){{0,{}}}{}", group, count - 2, Ipv4());
    return fmt::format("({})?", ways);
  };
  std::string rest = fmt::format("(:|{})", group);  // After seven groups and a colon.
  for (int count = 6; count >= 1; --count) {
    rest =
        fmt::format("(:{}|{}:{}{})", tail(7 - count), group, rest, count == 6 ? "|" + Ipv4() : "");
  }
  return fmt::format("(::{}|{}:{})", tail(7), group, rest);
}

std::string HostnameLabel() { return "[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?"; }

std::string Email() {
  return fmt::format(R"(({0}(\.{0})*|"([ !#-\[\]-~]|\\[ -~])*")@({1}(\.{1})*|\[({2}|IPv6:{3})\]))",
                     "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+", "[A-Za-z0-9]+(-+[A-Za-z0-9]+)*", Ipv4(),
                     Ipv6());
}

// RFC 3987's `ucschar` and `iprivate`, as the inside of a class.
std::string WideCharacters() {
  std::string ranges = R"(\u00A0-\uD7FF\uF900-\uFDCF\uFDF0-\uFFEF\u{E1000}-\u{EFFFD})";
  for (int plane = 1; plane <= 13; ++plane)
    ranges += fmt::format(R"(\u{{{0:X}0000}}-\u{{{0:X}FFFD}})", plane);
  return ranges;
}
constexpr std::string_view kPrivateCharacters =
    R"(\uE000-\uF8FF\u{F0000}-\u{FFFFD}\u{100000}-\u{10FFFD})";

std::string Uri(std::string_view name) {
  const bool is_wide = name.starts_with("iri");
  const std::string plain = R"(A-Za-z0-9\-._~!$&'()*+,;=)";
  const auto one_of = [&](std::string_view more) {
    return fmt::format("([{}{}{}]|{})", plain, is_wide ? WideCharacters() : "", more,
                       kPercentEscape);
  };
  const std::string path = fmt::format("(/{}*)?", one_of(":@/"));
  const std::string rooted =
      fmt::format(R"(//({}*@)?(\[({}|[Vv][0-9A-Fa-f]+\.[{}:]+)\]|{}*)(:\d*)?{}|/({}+{})?)",
                  one_of(":"), Ipv6(), plain, one_of(""), path, one_of(":@"), path);
  const std::string scheme = "[A-Za-z][A-Za-z0-9+.-]*:";
  const std::string start = name.ends_with("reference")
                                ? fmt::format("({0})?({1})?|({0}{2}+|{3}+){4}", scheme, rooted,
                                              one_of(":@"), one_of("@"), path)
                                : fmt::format("{}({}|{}+{})?", scheme, rooted, one_of(":@"), path);
  return fmt::format(R"(({})(\?{}*)?(#{}*)?)", start,
                     one_of(fmt::format(":@/?{}", is_wide ? kPrivateCharacters : "")),
                     one_of(":@/?"));
}

std::string UriTemplate() {
  const std::string variable =
      fmt::format(R"((\w|{0})(\.?(\w|{0}))*(:[1-9]\d{{0,3}}|\*)?)", kPercentEscape);
  return fmt::format(R"(([!#$&-;=?-\[\]_a-z~{0}{1}]|{2}|\{{[+#./;?&=,!@|]?{3}(,{3})*\}})*)",
                     WideCharacters(), kPrivateCharacters, kPercentEscape, variable);
}

// Empty for a format that is not one fixed pattern.
std::string PatternOf(std::string_view name) {
  if (name == "date") return std::string(kDate);
  if (name == "email") return Email();
  if (name == "ipv4") return Ipv4();
  if (name == "ipv6") return Ipv6();
  if (name == "uuid") return fmt::format("{0}{{8}}(-{0}{{4}}){{3}}-{0}{{12}}", "[0-9A-Fa-f]");
  if (name == "uri" || name == "uri-reference" || name == "iri" || name == "iri-reference")
    return Uri(name);
  if (name == "uri-template") return UriTemplate();
  if (name == "json-pointer") return std::string(kPointer);
  return "";
}

// Nothing for a format of which all texts are written.
std::optional<TermId> WithRunsOfDigits(std::string_view name, Texts texts, FormatMode mode,
                                       Patterns& patterns) {
  if (name == "duration") return patterns.Whole(Duration(texts));
  if (name == "relative-json-pointer") return patterns.Whole(RelativePointer(texts));
  if (name == "time") return Times(texts, mode, patterns);
  if (name != "date-time") return std::nullopt;
  return patterns.terms().Sequence({patterns.Whole(kDate),
                                    patterns.Whole(texts == Texts::kAll ? "[Tt]" : "T"),
                                    Times(texts, mode, patterns)});
}

Format AllTextsOf(std::string_view name, FormatMode mode, Patterns& patterns) {
  if (const std::string pattern = PatternOf(name); !pattern.empty())
    return {.content = patterns.Whole(pattern)};
  if (const std::optional<TermId> term = WithRunsOfDigits(name, Texts::kAll, mode, patterns))
    return {.content = *term};
  if (name == "hostname") {
    return {.content =
                patterns.Whole(fmt::format(R"({0}(\.{0})*)", "(?![Xx][Nn]--)" + HostnameLabel())),
            .max_length = kMaxHostnameLength};
  }
  const bool is_standard = name == "regex" || name == "idn-hostname" || name == "idn-email";
  return {.support = is_standard ? Format::Support::kUnenforceable : Format::Support::kUnknown};
}

}  // namespace

Format FormatNamed(std::string_view name, FormatMode mode, Patterns& patterns) {
  Format format = AllTextsOf(name, mode, patterns);
  if (mode == FormatMode::kStandard) return format;
  if (name == "regex") return {.known_texts = RegexTexts(patterns)};
  if (name == "idn-email") return {.known_texts = IdnEmailTexts(patterns)};
  if (name == "idn-hostname")
    return {.max_length = kMaxHostnameLength, .known_texts = IdnHostnameTexts(patterns)};
  format.written_content = WithRunsOfDigits(name, Texts::kWritten, mode, patterns);
  format.is_unescaped =
      IsOneOf(name, {"date", "time", "date-time", "duration", "uuid", "ipv4", "ipv6", "hostname"});
  return format;
}

}  // namespace lockstep::grammar
