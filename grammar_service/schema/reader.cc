#include "grammar_service/schema/reader.h"

#include <algorithm>
#include <utility>

#include "grammar_service/schema/assertions.h"
#include "grammar_service/schema/formats.h"
#include "grammar_service/schema/intent.h"

namespace lockstep::grammar {
namespace {

class Reader : private ReaderContext {
 public:
  Reader(const SchemaDocument& document, const ReaderContext& context)
      : ReaderContext(context), document_(document) {}

  absl::StatusOr<SubschemaId> ReadAll() {
    if (absl::Status draft = document_.CheckDraft(); !draft.ok()) {
      if (!options.is_best_effort()) return draft;
      tracker.Drop(document_.Root().Inside("$schema", document_.Root().value->at("$schema")),
                   draft);
    }
    const SubschemaId root = IdOf(document_.Root());
    for (; !unread_.empty() && !subschemas.stopped(); unread_.pop_front()) {
      location_ = &unread_.front().first;
      schema_ = &subschemas[unread_.front().second];
      RETURN_IF_ERROR(options.is_best_effort() ? ReadWhatIsSound() : Read());
      ReadNullable();
    }
    return root;
  }

 private:
  enum class Role { kSame, kCondition };

  // Queues the schema at `location`, and returns its id. Inside a condition such as `if` or `not`,
  // a schema is always read literally, so one schema may be read twice.
  SubschemaId IdOf(SchemaLocation location, Role role = Role::kSame) {
    if (*location.value == false) return Subschemas::kFalse;
    const bool is_condition = !options.literal_schema &&
                              (role == Role::kCondition || (schema_ != nullptr && !ReadsIntent()));
    const auto [entry, is_new] = ids_.try_emplace({location.value, is_condition});
    if (is_new && !subschemas.stopped()) {
      entry->second = subschemas.Add({.pointer = location.pointer,
                                      .orders_keys = location.document == &document_,
                                      .evaluates = true,
                                      .is_condition = is_condition});
      unread_.emplace_back(std::move(location), entry->second);
    }
    return entry->second;
  }

  // Whether the schema that is being read is taken as its author meant it.
  bool ReadsIntent() const { return !options.literal_schema && !schema_->is_condition; }
  bool IsToolRoot() const {
    return options.is_arguments && location_->value == document_.Root().value;
  }

  // A keyword of the schema that is being read.
  std::optional<SchemaLocation> Keyword(std::string_view name) {
    std::optional<SchemaLocation> keyword = tracker.Find(*location_, name, *schema_);
    if (keyword) last_keyword_ = name;
    return keyword;
  }

  SubschemaId SchemaAt(std::string_view name, Role role = Role::kSame) {
    std::optional<SchemaLocation> keyword = Keyword(name);
    return keyword ? IdOf(*std::move(keyword), role) : kNoSubschema;
  }

  absl::StatusOr<std::vector<SubschemaId>> SchemasIn(const SchemaLocation& list) {
    if (!list.value->is_array()) return list.Expected("an array of schemas");
    std::vector<SubschemaId> ids;
    for (const json::value& item : list.value->get_array()) {
      if (!subschemas.stopped()) ids.push_back(IdOf(list.Inside(std::to_string(ids.size()), item)));
    }
    return ids;
  }

  // Calls read(key, location) for each member of the keyword's object.
  template <typename Read>
  absl::Status ForEachIn(std::string_view name, Read read) {
    const std::optional<SchemaLocation> keyword = Keyword(name);
    if (!keyword) return absl::OkStatus();
    if (!keyword->value->is_object()) return keyword->Expected("an object");
    for (const auto& member : keyword->value->get_object()) {
      if (subschemas.stopped()) break;
      RETURN_IF_ERROR(
          read(std::string_view(member.key()), keyword->Inside(member.key(), member.value())));
    }
    return absl::OkStatus();
  }

  absl::Status LeaveOut(const SchemaLocation& keyword, std::string_view why) {
    return tracker.LeaveOut(keyword, why, *schema_);
  }

  // Reads the schema, and on an error drops the failing keyword and starts again.
  absl::Status ReadWhatIsSound() {
    const Subschema blank = *schema_;
    while (tracker.RefusalCount(*location_) == 0) {
      last_keyword_ = {};
      absl::Status status = Read();
      const SchemaLocation last =
          last_keyword_.empty()
              ? *location_
              : location_->Inside(last_keyword_, location_->value->at(last_keyword_));
      if (subschemas.stopped() && !absl::IsInvalidArgument(status))
        error_pointer = status.ok() ? location_->pointer : last.pointer;
      if (status.ok() || subschemas.stopped() || !tracker.Drop(last, status)) return status;
      *schema_ = blank;
    }
    schema_->is_widened = true;
    schema_->keeps_open = true;
    return absl::OkStatus();
  }

  absl::Status Read() {
    if (*location_->value == true) return absl::OkStatus();
    if (!location_->value->is_object())
      return location_->Expected("a schema: an object, true or false");
    schema_->keeps_open = ReadsIntent() && SpeaksOfOtherKeys(location_->value->get_object());
    for (const std::string_view name : {"$ref", "$recursiveRef", "$dynamicRef"}) {
      const std::optional<SchemaLocation> reference = Keyword(name);
      if (reference) RETURN_IF_ERROR(ReadReference(name, *reference));
      if (reference && location_->document->draft() <= Draft::k7) {
        ReadBesideReference();
        return absl::OkStatus();
      }
    }
    if (const std::optional<SchemaLocation> type = Keyword("type")) {
      ASSIGN_OR_RETURN(schema_->types, ReadTypes(*type));
    }
    tracker.NoteIgnored(*location_, schema_->types, /*is_reference=*/false);
    // Draft 3 marked a required property in its own schema, whatever its type.
    const json::value* flag = tracker.Peek(*location_, "required");
    if (options.is_best_effort() && flag != nullptr && flag->is_bool()) {
      if (const std::optional<SchemaLocation> required = Keyword("required"))
        return ReadNames(*required).status();
    }
    RETURN_IF_ERROR(ReadBranches());
    RETURN_IF_ERROR(ReadValues());
    if ((schema_->types & kNumberTypes) != 0) RETURN_IF_ERROR(ReadNumbers());
    if ((schema_->types & kStringType) != 0) RETURN_IF_ERROR(ReadString());
    if ((schema_->types & kArrayType) != 0) RETURN_IF_ERROR(ReadArray());
    if ((schema_->types & kObjectType) != 0) RETURN_IF_ERROR(ReadObject());
    return absl::OkStatus();
  }

  absl::Status ReadReference(std::string_view name, const SchemaLocation& reference) {
    if (!reference.value->is_string()) return reference.Expected("a string");
    const std::string_view text = reference.value->get_string();
    absl::StatusOr<SchemaLocation> target = references.Resolve(*location_, text);
    if (!target.ok()) {
      const std::string why =
          fmt::format("\"{}\" cannot be resolved: {}", text, Message(target.status()));
      if (absl::IsUnimplemented(target.status())) return LeaveOut(reference, why);
      return InvalidArgument("{}: {}", reference.pointer, why);
    }
    if (name != "$ref" && references.IsAmbiguous(*target, text)) {
      return LeaveOut(reference, "a dynamic reference with several anchors is not supported");
    }
    schema_->links.push_back({Link::Kind::kAll, {IdOf(*std::move(target))}, reference.pointer});
    return absl::OkStatus();
  }

  // Up to draft 7, keywords beside `$ref` are ignored. A tool's arguments still stay an object.
  void ReadBesideReference() {
    tracker.NoteIgnored(*location_, schema_->types, /*is_reference=*/true);
    const json::value* type = tracker.Peek(*location_, "type");
    if (IsToolRoot() && (ReadsIntent() || options.is_best_effort()) && type != nullptr &&
        *type == "object")
      schema_->types = kObjectType;
    if (ReadsIntent()) NameKeysBesideReference(location_->value->get_object(), *schema_);
  }

  // Makes the schema a choice between all that was read of it and null.
  void ReadNullable() {
    if (!ReadsIntent() || !location_->value->is_object() || IsToolRoot()) return;
    const json::value* flag = tracker.Peek(*location_, "nullable");
    if (flag == nullptr || *flag != true) return;
    const std::optional<SchemaLocation> keyword = Keyword("nullable");
    if (!keyword) return;
    const SubschemaId rest =
        subschemas.Add(std::exchange(*schema_, {.pointer = location_->pointer}));
    schema_->links = {{.kind = Link::Kind::kAny,
                       .branches = {rest, subschemas.Add({.types = kNullType})},
                       .pointer = keyword->pointer,
                       .adds_null = true}};
  }

  absl::Status ReadBranches() {
    for (auto [name, kind] : {std::pair("allOf", Link::Kind::kAll),
                              {"anyOf", Link::Kind::kAny},
                              {"oneOf", Link::Kind::kOne}}) {
      const std::optional<SchemaLocation> list = Keyword(name);
      if (!list) continue;
      ASSIGN_OR_RETURN(std::vector<SubschemaId> branches, SchemasIn(*list));
      if (tracker.RefusalCount(*list) > 0) kind = Link::Kind::kAny;
      schema_->links.push_back({kind, std::move(branches), list->pointer, /*may_overlap=*/true});
    }
    if (const std::optional<SchemaLocation> condition = Keyword("if")) {
      const SubschemaId holds = IdOf(*condition, Role::kCondition);
      const SubschemaId then = SchemaAt("then");
      const SubschemaId otherwise = SchemaAt("else");
      // A `then` or `else` alone only refines some values, and does not describe the object.
      const bool is_partial = then == kNoSubschema || otherwise == kNoSubschema;
      const auto both = [&](SubschemaId first, SubschemaId second) {
        Link link = {Link::Kind::kAll, {first, second}};
        std::erase(link.branches, kNoSubschema);
        return subschemas.Add({.pointer = condition->pointer,
                               .is_condition = is_partial,
                               .links = {std::move(link)}});
      };
      // An `if` alone asserts nothing, but it still counts for the `unevaluated` keywords.
      const bool is_alone = then == kNoSubschema && otherwise == kNoSubschema;
      const SubschemaId fails = is_alone ? kNoSubschema : subschemas.Not(holds, condition->pointer);
      schema_->links.push_back(
          {Link::Kind::kAny, {both(holds, then), both(fails, otherwise)}, condition->pointer});
    }
    if (const std::optional<SchemaLocation> denied = Keyword("not")) {
      schema_->links.push_back(
          {Link::Kind::kNone, {IdOf(*denied, Role::kCondition)}, denied->pointer});
    }
    return absl::OkStatus();
  }

  absl::Status ReadValues() {
    for (const std::string_view name : {"enum", "const"}) {
      const std::optional<SchemaLocation> keyword = Keyword(name);
      if (!keyword) continue;
      std::span values(keyword->value, 1);
      if (name == "enum") {
        if (!keyword->value->is_array()) return keyword->Expected("an array");
        values = {keyword->value->get_array().data(), keyword->value->get_array().size()};
      }
      schema_->links.push_back(
          {Link::Kind::kAny, AddValues(values, *keyword->document, subschemas), keyword->pointer});
    }
    return absl::OkStatus();
  }

  absl::Status ReadNumbers() {
    for (const std::string_view name :
         {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}) {
      const std::optional<SchemaLocation> keyword = Keyword(name);
      const bool is_exclusive = name.starts_with("exclusive");
      if (!keyword || (is_exclusive && keyword->value->is_bool())) continue;
      const absl::StatusOr<Decimal> number = ReadNumber(*keyword);
      if (absl::IsUnimplemented(number.status())) {
        RETURN_IF_ERROR(LeaveOut(*keyword, Message(number.status())));
        continue;
      }
      RETURN_IF_ERROR(number.status());
      NumberRange range;
      if (name == "multipleOf") {
        if (number->is_negative || number->is_zero()) return keyword->Expected("a number above 0");
        range.steps = {*number};
      } else {
        const bool is_low = name.ends_with("inimum");
        const std::optional<SchemaLocation> flag =
            Keyword(is_low ? "exclusiveMinimum" : "exclusiveMaximum");
        // Assigned straight to the conditional, g++ 12 leaves a temporary uninitialized in one arm.
        std::optional<NumberRange::Edge>& edge = is_low ? range.low : range.high;
        edge = {*number, is_exclusive || (flag && *flag->value == true)};
      }
      schema_->numbers.Narrow(range);
    }
    return absl::OkStatus();
  }

  absl::Status ReadBounds(std::string_view min_name, std::string_view max_name, Bounds& bounds) {
    for (const auto& [name, bound] : {std::pair(min_name, &bounds.min), {max_name, &bounds.max}}) {
      if (const std::optional<SchemaLocation> count = Keyword(name)) {
        ASSIGN_OR_RETURN(*bound, ReadCount(*count));
      }
    }
    return absl::OkStatus();
  }

  // Nothing if it is left out.
  absl::StatusOr<std::optional<TermId>> ReadPattern(std::string_view pattern,
                                                    const SchemaLocation& location) {
    const absl::StatusOr<TermId> term = patterns.Search(pattern);
    if (term.ok()) return *term;
    if (absl::IsResourceExhausted(term.status())) return At(location.pointer, term.status());
    RETURN_IF_ERROR(LeaveOut(location, Message(term.status())));
    return std::nullopt;
  }

  absl::Status ReadString() {
    RETURN_IF_ERROR(ReadBounds("minLength", "maxLength", schema_->length));
    if (const std::optional<SchemaLocation> pattern = Keyword("pattern")) {
      if (!pattern->value->is_string()) return pattern->Expected("a string");
      ASSIGN_OR_RETURN(const std::optional<TermId> term,
                       ReadPattern(pattern->value->get_string(), *pattern));
      schema_->content = term.value_or(kAnyText);
    }
    const std::optional<SchemaLocation> keyword = Keyword("format");
    if (!keyword || !keyword->value->is_string()) return absl::OkStatus();
    const std::string_view name = keyword->value->get_string();
    const FormatMode mode = !ReadsIntent() ? FormatMode::kStandard
                            : HasPattern(location_->value->get_object())
                                ? FormatMode::kBesidePattern
                                : FormatMode::kAlone;
    const Format format = FormatNamed(name, mode, patterns);
    if (format.support == Format::Support::kUnenforceable) {
      return LeaveOut(*keyword, fmt::format("the format \"{}\" is not supported", name));
    }
    if (format.support == Format::Support::kUnknown) {
      tracker.Ignore(*keyword, fmt::format("\"{}\" is not a known format", name));
    }
    if (format.written_content)
      schema_->written_content = patterns.terms().And({schema_->content, *format.written_content});
    schema_->known_texts = format.known_texts;
    schema_->is_unescaped = format.is_unescaped;
    schema_->content = patterns.terms().And({schema_->content, format.content});
    schema_->length.Narrow({.max = format.max_length});
    return absl::OkStatus();
  }

  absl::Status ReadArray() {
    RETURN_IF_ERROR(ReadBounds("minItems", "maxItems", schema_->item_count));
    std::optional<SchemaLocation> others = Keyword("items");
    const bool was_widened = std::exchange(schema_->is_widened, false);
    std::optional<SchemaLocation> prefix = Keyword("prefixItems");
    if (schema_->is_widened && others) {
      RETURN_IF_ERROR(LeaveOut(*others, "it depends on \"prefixItems\""));
      others.reset();
    }
    schema_->is_widened |= was_widened;
    if (!prefix && others && others->value->is_array()) {
      prefix = std::exchange(others, Keyword("additionalItems"));
    }
    if (prefix) {
      ASSIGN_OR_RETURN(schema_->prefix_items, SchemasIn(*prefix));
    }
    if (others) schema_->other_items = IdOf(*others);
    schema_->unevaluated_items = SchemaAt("unevaluatedItems");
    if (const std::optional<SchemaLocation> unique = Keyword("uniqueItems")) {
      if (!unique->value->is_bool()) return unique->Expected("true or false");
      schema_->has_unique_items = unique->value->get_bool();
    }
    const std::optional<SchemaLocation> contained = Keyword("contains");
    if (!contained) return absl::OkStatus();
    Tally& tally = schema_->item_tallies.emplace_back(
        Tally{.value = IdOf(*contained, Role::kCondition),
              .evaluates = location_->document->draft() == Draft::k2020,
              .pointer = contained->pointer});
    return ReadBounds("minContains", "maxContains", tally.count);
  }

  absl::Status ReadObject() {
    RETURN_IF_ERROR(ReadBounds("minProperties", "maxProperties", schema_->property_count));
    if (const std::optional<SchemaLocation> required = Keyword("required")) {
      ASSIGN_OR_RETURN(schema_->required, ReadNames(*required));
    }
    const bool was_widened = std::exchange(schema_->is_widened, false);
    RETURN_IF_ERROR(ForEachIn("properties", [&](std::string_view name, SchemaLocation value) {
      schema_->AddProperty(name, IdOf(std::move(value)));
      return absl::OkStatus();
    }));
    const bool lacks_properties = schema_->is_widened;
    schema_->closes = ReadsIntent() && location_->document == &document_ &&
                      (!schema_->names.empty() ||
                       (IsToolRoot() && tracker.Peek(*location_, "properties") != nullptr));
    RETURN_IF_ERROR(
        ForEachIn("patternProperties",
                  [&](std::string_view pattern, const SchemaLocation& value) -> absl::Status {
                    ASSIGN_OR_RETURN(const std::optional<TermId> keys, ReadPattern(pattern, value));
                    if (keys) schema_->pattern_properties.push_back({*keys, IdOf(value)});
                    return absl::OkStatus();
                  }));
    if (!schema_->is_widened) {
      schema_->other_properties = SchemaAt("additionalProperties");
    } else if (const std::optional<SchemaLocation> others = Keyword("additionalProperties")) {
      RETURN_IF_ERROR(
          LeaveOut(*others, fmt::format("it depends on \"{}\"",
                                        lacks_properties ? "properties" : "patternProperties")));
    }
    schema_->is_widened |= was_widened;
    schema_->unevaluated_properties = SchemaAt("unevaluatedProperties");
    schema_->property_names = SchemaAt("propertyNames");
    for (const std::string_view name : {"dependencies", "dependentRequired", "dependentSchemas"}) {
      RETURN_IF_ERROR(ForEachIn(name, [&](std::string_view key, const SchemaLocation& need) {
        return ReadDependency(key, need, fmt::format("{}/{}", location_->pointer, name));
      }));
    }
    return absl::OkStatus();
  }

  absl::Status ReadDependency(std::string_view key, const SchemaLocation& need,
                              const std::string& pointer) {
    Subschema absent = {.pointer = need.pointer};
    absent.AddProperty(key, Subschemas::kFalse);
    Subschema present = {.pointer = need.pointer, .types = kObjectType, .is_condition = true};
    if (need.value->is_array()) {
      ASSIGN_OR_RETURN(present.required, ReadNames(need));
    } else {
      present.links = {{Link::Kind::kAll, {IdOf(need)}}};
    }
    present.required.push_back(key);
    schema_->links.push_back(
        {Link::Kind::kAny,
         {subschemas.Add(std::move(absent)), subschemas.Add(std::move(present))},
         pointer});
    return absl::OkStatus();
  }

  const SchemaDocument& document_;
  const SchemaLocation* location_ = nullptr;  // With `schema_`, what is being read.
  Subschema* schema_ = nullptr;
  std::string_view last_keyword_;
  // By the schema's JSON, and whether it stands in a condition.
  absl::flat_hash_map<std::pair<const json::value*, bool>, SubschemaId> ids_;
  std::deque<std::pair<SchemaLocation, SubschemaId>> unread_;
};

}  // namespace

absl::StatusOr<SubschemaId> ReadSubschemas(const SchemaDocument& document,
                                           const ReaderContext& context) {
  return Reader(document, context).ReadAll();
}

}  // namespace lockstep::grammar
