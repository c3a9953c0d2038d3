#include "grammar_service/schema/closing.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <tuple>
#include <utility>

#include "grammar_service/schema/satisfiability.h"
#include "grammar_service/schema/unique_items.h"

namespace lockstep::grammar {
namespace {

class Closer {
 public:
  Closer(const CompileOptions& options, Budget& budget, NormalForm& form)
      : options_(options),
        budget_(budget),
        form_(form),
        no_value_(static_cast<ValueId>(form.values.size())),
        shapes_(form.shapes.size()) {
    form.values.emplace_back();
  }

  void Run(std::span<const ClosableShape> closables) {
    for (const ClosableShape& closable : closables) {
      Facts& facts = shapes_[closable.shape];
      facts.group = closable.group;
      facts.is_closed = !MayNeedOtherKeys(closable);
      if (facts.is_closed) {
        Close(closable, form_.shapes[closable.shape]);
      } else {
        undecided_.push_back(&closable);
      }
    }
    if (!undecided_.empty()) ResolveUndecided();
  }

 private:
  struct Facts {
    int32_t group = -1;  // -1 for a shape that the schema leaves open.
    bool is_closed = false;
    bool stays_open = false;  // It belongs to a value that has no closed shape.
  };

  bool RequiresUndeclaredKey(const ClosableShape& closable) const {
    const Shape& shape = form_.shapes[closable.shape];
    for (size_t i = 0; i < shape.named_count; ++i) {
      if (shape.members[i].is_required && !closable.is_declared[i]) return true;
    }
    return false;
  }

  bool MayNeedOtherKeys(const ClosableShape& closable) const {
    const Shape& shape = form_.shapes[closable.shape];
    return RequiresUndeclaredKey(closable) || !shape.tallies.empty() ||
           shape.count.min > std::ranges::count_if(shape.members, &Shape::Member::is_required);
  }

  // A key that only a negation names is kept if it is required.
  void Close(const ClosableShape& closable, Shape& shape) const {
    for (size_t i = 0; i < shape.named_count; ++i) {
      if (!closable.is_declared[i] && !shape.members[i].is_required)
        shape.members[i].options = {{no_value_}};
    }
    shape.members.resize(shape.named_count);
  }

  // Closes the shape if it then still has a text.
  bool TryClose(const ClosableShape& closable, Viability& open) {
    Shape& shape = form_.shapes[closable.shape];
    budget_.Spend(shape.members.size());
    Shape before = shape;
    Close(closable, shape);
    if (open.Rest(open.Begin(closable.shape)) == kNever) {
      shape = std::move(before);
      return false;
    }
    old_shapes_.emplace_back(closable.shape, std::move(before));
    return true;
  }

  void DropNeedlessShapes(ValueId id, const Viability& open) {
    std::vector<ShapeId>& shapes = form_.values[id].shapes;
    std::set<int32_t> closed_groups;
    for (const ShapeId shape : shapes) {
      if (shapes_[shape].is_closed && open.HasShape(shape))
        closed_groups.insert(shapes_[shape].group);
    }
    for (const ShapeId shape : shapes) shapes_[shape].stays_open |= closed_groups.empty();
    const auto is_needless = [&](ShapeId shape) {
      return !shapes_[shape].is_closed && closed_groups.contains(shapes_[shape].group);
    };
    if (std::ranges::none_of(shapes, is_needless)) return;
    old_values_.emplace_back(id, shapes);
    std::erase_if(shapes, is_needless);
  }

  void ResolveUndecided() {
    Satisfiability before(form_, options_, budget_);
    Viability& open = before.viability;
    for (const ClosableShape* closable : undecided_) {
      shapes_[closable->shape].is_closed =
          !RequiresUndeclaredKey(*closable) && TryClose(*closable, open);
    }
    for (ValueId id = 0; id < no_value_; ++id) DropNeedlessShapes(id, open);
    // If a value has closed shapes too, a shape that needs one undeclared key is closed around that
    // key, so that it does not open the value to all keys.
    for (const ClosableShape* closable : undecided_) {
      const Facts& facts = shapes_[closable->shape];
      if (!facts.is_closed && !facts.stays_open) TryClose(*closable, open);
    }
    if (old_shapes_.empty() && old_values_.empty()) return;

    // Each shape was tested with the others still open, which a recursive shape may have relied on.
    // Undo the changes that made something unsatisfiable.
    const Satisfiability after(form_, options_, budget_);
    const auto is_lost = [&](const auto& old) {
      return open.HasShape(old.first) && !after.viability.HasShape(old.first);
    };
    const auto has_lost = [&](const auto& old) {
      return std::ranges::any_of(form_.values[old.first].shapes, [&](ShapeId shape) {
        return open.HasShape(shape) && !after.viability.HasShape(shape);
      });
    };
    if (std::ranges::none_of(old_shapes_, is_lost) && std::ranges::none_of(old_values_, has_lost))
      return;
    for (auto& old : old_shapes_) {
      if (is_lost(old)) form_.shapes[old.first] = std::move(old.second);
    }
    for (auto& old : old_values_) {
      if (has_lost(old)) form_.values[old.first].shapes = std::move(old.second);
    }
  }

  const CompileOptions& options_;
  Budget& budget_;
  NormalForm& form_;
  ValueId no_value_;
  std::vector<Facts> shapes_;
  std::vector<const ClosableShape*> undecided_;  // They may need other keys than their own.
  // What was there before ResolveUndecided changed it.
  std::vector<std::pair<ShapeId, Shape>> old_shapes_;
  std::vector<std::pair<ValueId, std::vector<ShapeId>>> old_values_;
};

// The shapes of the items of each array whose `uniqueItems` cannot be enforced.
std::set<ShapeId> FindScarceItems(const NormalForm& form, const CompileOptions& options,
                                  Budget& budget) {
  Satisfiability existence(form, options, budget);
  std::set<ShapeId> scarce;
  for (ShapeId id = 0; std::cmp_less(id, form.shapes.size()) && !budget.spent(); ++id) {
    const Shape& array = form.shapes[id];
    if (!array.has_unique_items || ObstacleToUniqueItems(form, id, existence.viability).empty())
      continue;
    for (const Shape::Member& member : array.members) {
      const std::vector<ShapeId>& shapes = form.values[member.options.back().value].shapes;
      scarce.insert(shapes.begin(), shapes.end());
    }
  }
  return scarce;
}

}  // namespace

void CloseObjects(std::span<const ClosableShape> closables, const CompileOptions& options,
                  Budget& budget, NormalForm& form) {
  if (closables.empty()) return;
  const auto needs_many = [&](const Shape& shape) {
    const auto has_shapes = [&](const Shape::Member& member) {
      return !form.values[member.options.back().value].shapes.empty();
    };
    return shape.has_unique_items && shape.count.min > 1 &&
           std::ranges::any_of(shape.members, has_shapes);
  };
  if (std::ranges::none_of(form.shapes, needs_many))
    return Closer(options, budget, form).Run(closables);

  auto open = std::pair(form.shapes, form.values);
  Closer(options, budget, form).Run(closables);
  // If counting is too costly, give up here. A later stage fails too, and can name the location.
  Budget own({"", budget.steps_left() / 8}, {"", kUnbounded});
  const std::set<ShapeId> scarce = FindScarceItems(form, options, own);
  if (!budget.Spend(own.used().step_count) || own.spent() || scarce.empty()) return;
  std::tie(form.shapes, form.values) = std::move(open);
  std::vector<ClosableShape> others;
  std::ranges::copy_if(closables, std::back_inserter(others),
                       [&](const ClosableShape& one) { return !scarce.contains(one.shape); });
  Closer(options, budget, form).Run(others);
}

}  // namespace lockstep::grammar
