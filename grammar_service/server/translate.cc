#include "grammar_service/server/translate.h"

#include <algorithm>

#include "common/base/utf8.h"
#include "common/rpc/grpc_status.h"

namespace lockstep::grammar {
namespace {

template <typename Repeated>
auto ToVector(const Repeated& items) {
  return std::vector<typename Repeated::value_type>(items.begin(), items.end());
}

template <typename Item, typename Repeated>
void Fill(const std::vector<Item>& items, Repeated* field) {
  field->Add(items.begin(), items.end());
}

absl::StatusOr<Operation::Kind> OpenOf(const v1::Open& message) {
  Operation::Open open = {.vocabulary_hash = message.vocabulary_hash(),
                          .grammar_hash = message.grammar_hash()};
  if (message.strips_leading_space()) open.leading_space = LeadingSpace::kStripped;
  if (message.has_grammar()) {
    ASSIGN_OR_RETURN(open.source, FromProto(message.grammar()));
    open.grammar_hash = GrammarHash(message.grammar());
  } else if (open.grammar_hash.empty()) {
    return InvalidArgument("open needs a grammar or a grammar_hash");
  }
  return Operation::Kind(std::move(open));
}

absl::StatusOr<Operation::Kind> KindOf(const v1::Operation& message) {
  using Kind = Operation::Kind;
  RETURN_IF_ERROR(CheckFieldsAreKnown(message));
  RETURN_IF_ERROR(CheckFieldsAreKnown(message.want()));
  switch (message.kind_case()) {
    case v1::Operation::kPutVocabulary: {
      ASSIGN_OR_RETURN(auto tokens, DecodeVocabulary(message.put_vocabulary()));
      return Kind(Operation::PutVocabulary{std::move(tokens)});
    }
    case v1::Operation::kOpen:
      return OpenOf(message.open());
    case v1::Operation::kAdvance:
      return Kind(Operation::Advance{message.advance().position(),
                                     ToVector(message.advance().token_ids())});
    case v1::Operation::kRollBack:
      return Kind(Operation::RollBack{message.roll_back().position()});
    case v1::Operation::kFork:
      return Kind(Operation::Fork{message.fork().new_session_id()});
    case v1::Operation::kCheckDraft:
      return Kind(Operation::CheckDraft{message.check_draft().position(),
                                        ToVector(message.check_draft().token_ids())});
    case v1::Operation::kClose:
      return Kind(Operation::Close{message.close().abandon()});
    case v1::Operation::KIND_NOT_SET:
      break;
  }
  return InvalidArgument("operation {} has no kind", message.id());
}

v1::Error ErrorToProto(const absl::Status& status) {
  v1::Error error;
  error.set_code(static_cast<int>(status.code()));
  error.set_message(WireMessage(status));
  if (const std::optional<SchemaNote> note = SchemaNoteOf(status)) {
    // The note's text is the end of the message, and is shortened with it if that is too long.
    const size_t start = Message(status).size() - note->text.size();
    error.mutable_schema_note()->set_line(note->line);
    error.mutable_schema_note()->set_text(
        error.message().substr(std::min(start, error.message().size())));
  }
  return error;
}

// Writes each kind of outcome into a result.
struct OutcomeWriter {
  void operator()(const Result::Missing& missing) const {
    message.mutable_missing()->set_vocabulary(missing.vocabulary);
    message.mutable_missing()->set_grammar(missing.grammar);
  }
  void operator()(const Result::StoredVocabulary& stored) const {
    message.mutable_stored_vocabulary()->set_vocabulary_hash(stored.hash);
  }
  void operator()(const Result::Opened& opened) const {
    *message.mutable_opened()->mutable_report() =
        ToProto(opened.grammar->report(), opened.grammar_hash);
    Write(opened.state, *message.mutable_opened()->mutable_state());
  }
  void operator()(const SessionState& state) const { Write(state, *message.mutable_state()); }
  void operator()(const Result::CheckedDraft& draft) const {
    v1::CheckedDraft& checked = *message.mutable_checked_draft();
    for (const SessionState& state : draft.states) Write(state, *checked.add_states());
  }
  void operator()(const Result::Closed&) const { message.mutable_closed(); }

  void Write(const SessionState& state, v1::State& written) const {
    written.set_position(state.position);
    written.set_is_sentence(state.is_sentence);
    written.set_is_finished(state.is_finished);
    if (state.mask != nullptr) masks.Encode(state.mask, *written.mutable_mask());
    Fill(state.sentence_sizes_bytes, written.mutable_sentence_sizes_bytes());
    written.set_forced_bytes(state.forced_bytes);
    Fill(state.ending, written.mutable_ending_token_ids());
    written.set_repeated_ending_token_count(state.repeated_ending_token_count);
    written.set_ending_start(state.ending_start);
    written.set_is_ending_unknown(state.is_ending_unknown);
    written.set_is_ending_final(state.is_ending_final);
  }

  v1::Result& message;
  MaskEncoder& masks;
};

}  // namespace

absl::StatusOr<ConstraintSource> FromProto(const v1::Grammar& message) {
  RETURN_IF_ERROR(CheckFieldsAreKnown(message));
  ConstraintSource source;
  switch (message.source_case()) {
    case v1::Grammar::kJsonSchema:
      source = {.kind = ConstraintKind::kJsonSchema, .text = message.json_schema()};
      break;
    case v1::Grammar::kLark:
      source = {.kind = ConstraintKind::kLark, .text = message.lark()};
      break;
    case v1::Grammar::kGbnf:
      source = {.kind = ConstraintKind::kGbnf, .text = message.gbnf()};
      break;
    case v1::Grammar::kRegex:
      source = {.kind = ConstraintKind::kRegex, .text = message.regex()};
      break;
    case v1::Grammar::kChoice:
      source = {.kind = ConstraintKind::kChoice, .choices = ToVector(message.choice().texts())};
      break;
    case v1::Grammar::kStructuralTag:
      source = {.kind = ConstraintKind::kStructuralTag, .text = message.structural_tag()};
      break;
    case v1::Grammar::SOURCE_NOT_SET:
      return InvalidArgument(
          "the grammar has none of json_schema, lark, gbnf, regex, choice and structural_tag");
  }
  source.start_rule = message.start_rule();
  CompileOptions& options = source.options;
  options.any_key_order = message.any_key_order();
  options.lenient = message.lenient();
  options.literal_schema = message.literal_schema();
  if (message.has_reading_version()) source.reading_version = message.reading_version();
  if (message.has_max_whitespace_bytes()) {
    options.max_whitespace_bytes = message.max_whitespace_bytes();
  }
  if (message.has_max_digit_count()) options.max_digit_count = message.max_digit_count();
  if (message.has_whitespace_pattern()) options.whitespace_pattern = message.whitespace_pattern();
  return source;
}

v1::Grammar ToProto(const ConstraintSource& source) {
  v1::Grammar message;
  switch (source.kind) {
    case ConstraintKind::kJsonSchema:
      message.set_json_schema(source.text);
      break;
    case ConstraintKind::kLark:
      message.set_lark(source.text);
      break;
    case ConstraintKind::kGbnf:
      message.set_gbnf(source.text);
      break;
    case ConstraintKind::kRegex:
      message.set_regex(source.text);
      break;
    case ConstraintKind::kStructuralTag:
      message.set_structural_tag(source.text);
      break;
    case ConstraintKind::kChoice:
      Fill(source.choices, message.mutable_choice()->mutable_texts());
      break;
  }
  message.set_start_rule(source.start_rule);
  const CompileOptions& options = source.options;
  const CompileOptions defaults;
  message.set_any_key_order(options.any_key_order);
  message.set_lenient(options.lenient);
  message.set_literal_schema(options.literal_schema);
  if (source.reading_version != kReadingVersion) {
    message.set_reading_version(source.reading_version);
  }
  if (options.max_whitespace_bytes != defaults.max_whitespace_bytes) {
    message.set_max_whitespace_bytes(options.max_whitespace_bytes);
  }
  if (options.whitespace_pattern) message.set_whitespace_pattern(*options.whitespace_pattern);
  if (options.max_digit_count != defaults.max_digit_count) {
    message.set_max_digit_count(options.max_digit_count);
  }
  return message;
}

Operation FromProto(const v1::Operation& message) {
  absl::StatusOr<Operation::Kind> kind = KindOf(message);
  return {.id = message.id(),
          .session_id = message.session_id(),
          .want = {.mask = message.want().mask(),
                   .sentence_sizes = message.want().sentence_sizes(),
                   .forced_bytes = message.want().forced_bytes(),
                   .ending = message.want().ending(),
                   .ending_start = message.want().ending_start(),
                   .abridges_ending = message.want().abridge_ending()},
          .kind = kind.ok() ? *std::move(kind) : Operation::Kind(kind.status())};
}

v1::CompileReport ToProto(const CompileReport& report, const std::string& grammar_hash) {
  v1::CompileReport message;
  message.set_grammar_hash(grammar_hash);
  message.set_reading_version(kReadingVersion);
  message.set_terminal_count(report.terminal_count);
  message.set_rule_count(report.rule_count);
  message.set_parser_state_count(report.parser_state_count);
  message.set_conflict_count(report.conflict_count);
  // A line may quote bytes of the grammar, and a proto's string that is not UTF-8 is unreadable.
  for (const auto& [lines, field] :
       {std::pair(&report.enforced, message.mutable_enforced()),
        std::pair(&report.conflicts, message.mutable_conflicts()),
        std::pair(&report.relaxed, message.mutable_relaxed()),
        std::pair(&report.left_out, message.mutable_left_out()),
        std::pair(&report.ignored, message.mutable_ignored()),
        std::pair(&report.lexer_differences, message.mutable_lexer_differences())}) {
    for (const std::string& line : *lines) field->Add(ReplaceInvalidUtf8(line));
  }
  for (const SchemaNote& note : report.left_out_notes) {
    v1::SchemaNote& written = *message.add_left_out_notes();
    written.set_line(note.line);
    written.set_text(ReplaceInvalidUtf8(note.text));
  }
  for (const TaggedArgument& argument : report.tagged_arguments) {
    v1::TaggedArgument& written = *message.add_tagged_arguments();
    written.set_line(argument.line);
    if (argument.key) written.set_key(*argument.key);
    written.set_may_be_null(argument.may_be_null);
    written.set_may_be_boolean(argument.may_be_boolean);
    written.set_may_be_number(argument.may_be_number);
    written.set_may_be_array(argument.may_be_array);
    written.set_may_be_object(argument.may_be_object);
  }
  return message;
}

v1::Result ToProto(const Result& result, MaskEncoder& masks) {
  v1::Result message;
  message.set_operation_id(result.operation_id);
  message.set_session_id(result.session_id);
  if (result.outcome.ok()) {
    std::visit(OutcomeWriter{.message = message, .masks = masks}, *result.outcome);
  } else {
    *message.mutable_error() = ErrorToProto(result.outcome.status());
  }
  return message;
}

}  // namespace lockstep::grammar
