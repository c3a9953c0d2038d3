#include "grammar_service/schema/notations.h"

#include <algorithm>
#include <map>
#include <utility>

#include "grammar_service/regex/char_set.h"
#include "grammar_service/schema/quoting.h"

namespace lockstep::grammar {
namespace {

class NotationFitter {
 public:
  NotationFitter(const Viability::Costs& existence, Budget& budget, NormalForm& form)
      : existence_(existence),
        budget_(budget),
        form_(form),
        terms_(form.contents),
        contents_(form.contents, ByteSet::All(), budget) {}

  std::vector<TaggedArgument> Run() {
    SeparateRoot();
    for (Shape& shape : form_.shapes) {
      if (shape.role == Shape::Role::kArguments || form_.notation == Notation::kGemma)
        KeepBareKeys(shape);
    }
    return form_.notation == Notation::kTagged ? TagArguments() : std::vector<TaggedArgument>();
  }

 private:
  ShapeId CopyOf(ShapeId original, Shape::Role role) {
    budget_.Spend(1 + form_.shapes[original].members.size());
    Shape copy = form_.shapes[original];
    copy.role = role;
    form_.shapes.push_back(std::move(copy));
    return static_cast<ShapeId>(form_.shapes.size() - 1);
  }

  ValueId Add(Value value) {
    budget_.Spend(1 + value.listed.size());
    form_.values.push_back(std::move(value));
    return static_cast<ValueId>(form_.values.size() - 1);
  }

  void SeparateRoot() {
    const ValueId nested = Add(std::exchange(form_.values[kRootValue], {}));
    for (Shape& shape : form_.shapes) {
      for (Shape::Member& member : shape.members) {
        for (Shape::Option& option : member.options) {
          if (option.value == kRootValue) option.value = nested;
        }
      }
    }
    for (const ShapeId shape : form_.values[nested].shapes) {
      if (!form_.shapes[shape].is_object || existence_.shapes[shape] == kNever) continue;
      form_.values[kRootValue].shapes.push_back(CopyOf(shape, Shape::Role::kArguments));
    }
  }

  // Any character but the ASCII ones that `bytes` lacks.
  TermId CharactersOf(const ByteSet& bytes) {
    return terms_.Union(
        {terms_.Bytes(bytes & ByteSet::Range(0, 0x7F)), (~CharSet(0, 0x7F)).ToTerm(terms_)});
  }

  void KeepBareKeys(Shape& shape) {
    if (!shape.is_object) return;
    const TermId bare = terms_.Concat(
        CharactersOf(FirstBytesOfBareKey(form_.notation)),
        terms_.Repeat(CharactersOf(LaterBytesOfBareKey(form_.notation)), 0, kUnbounded));
    for (Shape::Member& member : std::span(shape.members).subspan(shape.named_count)) {
      member.keys = terms_.And({member.keys, bare});
      member.is_infinite = member.is_infinite && contents_.IsSurelyInfinite(member.keys);
    }
  }

  // The types other than strings that a member's value may have.
  Types OtherTypesOf(const Shape::Member& member) const {
    Types types = 0;
    for (const Shape::Option& option : member.options) {
      const Value& value = form_.values[option.value];
      for (const Value::Listed& listed : value.listed) types |= listed.types;
      if (!value.numbers.empty()) types |= kNumberTypes;
      for (const ShapeId shape : value.shapes) {
        if (existence_.shapes[shape] != kNever)
          types |= form_.shapes[shape].is_object ? kObjectType : kArrayType;
      }
    }
    return types & ~kStringType;
  }

  // The texts that would be read as a value of one of these types, but for the words.
  TermId Lookalikes(Types types) {
    const auto one_of = [&](std::string_view bytes) { return terms_.Bytes(ByteSet::Of(bytes)); };
    const TermId digits = terms_.Repeat(one_of("0123456789"), 1, kUnbounded);
    TermIds ways;
    if ((types & kNumberTypes) != 0) {
      ways.push_back(terms_.Sequence(
          {terms_.Optional(one_of("-")),
           terms_.Union({one_of("0"), terms_.Concat(one_of("123456789"), terms_.Optional(digits))}),
           terms_.Optional(terms_.Concat(one_of("."), digits)),
           terms_.Optional(
               terms_.Sequence({one_of("eE"), terms_.Optional(one_of("+-")), digits}))}));
    }
    if ((types & kArrayType) != 0) ways.push_back(terms_.StartingWith(one_of("[")));
    if ((types & kObjectType) != 0) ways.push_back(terms_.StartingWith(one_of("{")));
    return terms_.Union(ways);
  }

  TermId Words(Types types) {
    std::vector<std::string> words;
    if ((types & kNullType) != 0) words = {"null", "None"};
    if ((types & kBooleanType) != 0) words.insert(words.end(), {"true", "false", "True", "False"});
    return terms_.Literals(std::move(words));
  }

  // A copy of a value that is read as one of `types` wherever it looks like one.
  ValueId Tagged(ValueId original, Types types) {
    if (const auto known = tagged_.find({original, types}); known != tagged_.end())
      return known->second;
    Value value = form_.values[original];
    value.is_tagged_argument = true;
    const TermId lookalikes = Lookalikes(types);
    const TermId words = Words(types);
    const TermId unwritable =
        terms_.Union({lookalikes, words,
                      terms_.Concat(kAnyText, terms_.StartingWith(terms_.Literal(
                                                  StringQuotingOf(Notation::kTagged).forbidden)))});
    std::erase_if(value.listed, [&](const Value::Listed& listed) {
      return listed.types == kStringType &&
             contents_.deriver.Matches(unwritable, std::string_view(listed.identity).substr(1));
    });
    for (Value::Strings& strings : value.strings) {
      if (lookalikes != kNoText)
        strings.content = terms_.And({strings.content, terms_.Not(lookalikes)});
      strings.excluded = terms_.Union({strings.excluded, words});
    }
    for (ShapeId& shape : value.shapes) shape = CopyOf(shape, Shape::Role::kTaggedArgument);
    return tagged_[{original, types}] = Add(std::move(value));
  }

  // A reader knows only the key, so a key's types are those that it has in any of the shapes.
  std::vector<TaggedArgument> TagArguments() {
    const std::vector<ShapeId> roots = form_.values[kRootValue].shapes;
    std::map<std::string, Types> named;
    std::map<std::string, size_t> open_counts;  // Of the shapes with undeclared keys that name it.
    size_t open_count = 0;
    Types others = 0;
    for (const ShapeId root : roots) {
      const Shape& shape = form_.shapes[root];
      const size_t is_open = shape.members.size() > shape.named_count ? 1 : 0;
      open_count += is_open;
      for (size_t i = 0; i < shape.members.size(); ++i) {
        const Shape::Member& member = shape.members[i];
        (shape.IsNamed(i) ? named[member.name] : others) |= OtherTypesOf(member);
        if (shape.IsNamed(i)) open_counts[member.name] += is_open;
      }
    }
    // Such a key is undeclared in some shape, so it must be read as all undeclared keys are.
    for (const auto& [name, count] : open_counts) {
      if (count < open_count) others |= named.extract(name).mapped();
    }

    for (const ShapeId root : roots) {
      std::vector<Shape::Member> members = form_.shapes[root].members;
      for (size_t i = 0; i < members.size() && !budget_.spent(); ++i) {
        const auto own = form_.shapes[root].IsNamed(i) ? named.find(members[i].name) : named.end();
        for (Shape::Option& option : members[i].options)
          option.value = Tagged(option.value, own == named.end() ? others : own->second);
      }
      form_.shapes[root].members = std::move(members);
    }

    std::vector<TaggedArgument> arguments = {ArgumentOf(std::nullopt, others)};
    for (const auto& [name, types] : named) {
      if (types != others) arguments.push_back(ArgumentOf(name, types));
    }
    return arguments;
  }

  static TaggedArgument ArgumentOf(std::optional<std::string> key, Types types) {
    return {.key = std::move(key),
            .may_be_null = (types & kNullType) != 0,
            .may_be_boolean = (types & kBooleanType) != 0,
            .may_be_number = (types & kNumberTypes) != 0,
            .may_be_array = (types & kArrayType) != 0,
            .may_be_object = (types & kObjectType) != 0};
  }

  const Viability::Costs& existence_;
  Budget& budget_;
  NormalForm& form_;
  TermPool& terms_;
  Contents contents_;
  std::map<std::pair<ValueId, Types>, ValueId> tagged_;
};

}  // namespace

std::vector<TaggedArgument> FitToNotation(Notation notation, const Viability::Costs& existence,
                                          Budget& budget, NormalForm& form) {
  form.notation = notation;
  form.contents.ChargeTo(budget);
  return NotationFitter(existence, budget, form).Run();
}

}  // namespace lockstep::grammar
