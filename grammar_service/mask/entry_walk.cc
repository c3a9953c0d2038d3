#include "grammar_service/mask/entry_walk.h"

#include <algorithm>
#include <utility>

namespace lockstep::grammar {
namespace {

// For a group with more suffixes, MayLeave would seldom say no.
constexpr size_t kMaxRareSuffixCount = 64;
// A smaller staying group is copied into its layer.
constexpr size_t kMinSharedTokenCount = 32;

}  // namespace

// Sorts results into layers by how much of the stack they read, from the first unknown layer down.
class EntryWalk::NewLayers {
 public:
  // `node` is the first that has no layer, or null if no more layers may be kept.
  NewLayers(const StackNode* node, size_t max_count) {
    for (; node != nullptr && nodes_.size() < max_count; node = OnlyParentOf(*node))
      nodes_.push_back(node);
  }

  // The depth of the results that are not kept.
  size_t unkept_depth() const { return nodes_.size(); }
  size_t DepthOf(int64_t lowest_height) const {
    const auto is_deep_enough = [&](const StackNode* node) {
      return node->height <= lowest_height;
    };
    return std::ranges::find_if(nodes_, is_deep_enough) - nodes_.begin();
  }

  Layer& At(size_t depth) {
    if (depth == unkept_depth()) return unkept_;
    // Whatever was not kept is undecided in every layer.
    while (layers_.size() <= depth) layers_.push_back({.tasks = unkept_.tasks});
    return layers_[depth];
  }

  // Lists the task in the layers above `depth`.
  void Defer(const Task& task, size_t depth) {
    At(depth);
    const auto add = [&](Layer& layer) {
      Task* last = layer.tasks.empty() ? nullptr : &layer.tasks.back();
      if (last != nullptr && last->group == task.group && last->is_leaving == task.is_leaving) {
        last->bytes |= task.bytes;
      } else {
        layer.tasks.push_back(task);
      }
    };
    for (size_t above = 0; above < std::min(depth, layers_.size()); ++above) add(layers_[above]);
    if (depth == unkept_depth() && depth > 0) add(unkept_);
  }

  const StackNode& node(size_t depth) const { return *nodes_[depth]; }
  std::vector<Layer>& layers() { return layers_; }

 private:
  absl::InlinedVector<const StackNode*, kMaxKeyNodeCount> nodes_;
  std::vector<Layer> layers_;
  Layer unkept_;
};

size_t EntryWalk::Layer::size_bytes() const {
  return 2 * sizeof(Layer) + sizeof(TokenId) * (staying_groups.capacity() + tokens.capacity()) +
         sizeof(Task) * tasks.capacity();
}

ByteSet EntryWalk::Allow(const Fingerprint& key, const std::shared_ptr<const LexemeTokens>& entry,
                         const ParserConfig& config, MaskParts& parts) {
  Budget& budget = recognizer_.budget();
  BoundEntry* bound = Bind(key, entry, config.lexeme);
  if (bound == nullptr) return {};
  ByteSet unguarded_bytes;
  const auto use = [&](const Layer& layer) {
    for (const int32_t group : layer.staying_groups)
      parts.groups.emplace_back(entry, &entry->staying[group]);
    parts.tokens.insert(parts.tokens.end(), layer.tokens.begin(), layer.tokens.end());
    unguarded_bytes |= layer.unguarded_bytes;
    budget.Spend(1 + layer.tokens.size() / 16);
  };

  std::span<const Task> tasks = bound->tasks;
  const Indenter& indenter = recognizer_.indenter();
  const int32_t layout =
      bound->reads_blocks ? config.stack->layout : indenter.BracketCountOf(config.stack->layout);
  Fingerprint layer_key =
      Fingerprinter().Add(bound->id, config.scanner, bound->reads_blocks, layout).Finish();
  // Under a regex, a layer seldom repeats unless the whole mask does.
  const StackNode* node =
      lexer_.mode(config.lexeme) == Lexer::Mode::kAnyMatch ? nullptr : config.stack.get();
  size_t known_count = 0;
  for (; node != nullptr && !tasks.empty(); ++known_count) {
    const auto known = layers_.find(ExtendedKey(layer_key, *node));
    if (known == layers_.end()) break;
    layer_key = known->first;
    use(known->second);
    tasks = known->second.tasks;
    const StackNode* parent = OnlyParentOf(*node);
    if (parent != nullptr && !tasks.empty()) recognizer_.shifter().NoteRead(*node, *parent);
    node = parent;
  }
  if (tasks.empty()) return unguarded_bytes;

  NewLayers fresh(node, kMaxKeyNodeCount - known_count);
  const int64_t block_read_count = indenter.block_read_count();
  ParserConfig after = {config.lexeme, config.scanner, config.stack};
  for (const Task& task : tasks) {
    after.lexeme = task.state;
    if (task.is_leaving) {
      DecideLeaving(task, entry->leaving[task.group], after, fresh, parts);
    } else {
      DecideStaying(task, entry->staying[task.group], after, fresh);
    }
  }
  use(fresh.At(fresh.unkept_depth()));
  std::ranges::for_each(fresh.layers(), use);
  if (indenter.block_read_count() > block_read_count && !std::exchange(bound->reads_blocks, true))
    return unguarded_bytes;
  for (size_t depth = 0; depth < fresh.layers().size() && !budget.spent(); ++depth) {
    Layer& layer = fresh.layers()[depth];
    budget.Allocate(layer.size_bytes());
    layer_key = ExtendedKey(layer_key, fresh.node(depth));
    layers_.emplace(layer_key, std::move(layer));
  }
  return unguarded_bytes;
}

void EntryWalk::DecideStaying(const Task& task, const LexemeTokens::Staying& group,
                              const ParserConfig& config, NewLayers& layers) {
  bool is_live = false;
  const size_t depth = layers.DepthOf(
      recognizer_.shifter().HeightReadBy([&] { is_live = recognizer_.IsLive(config); }));
  layers.Defer(task, depth);
  if (!is_live) return;
  Layer& layer = layers.At(depth);
  if (group.dense || group.sparse.size() >= kMinSharedTokenCount) {
    layer.staying_groups.push_back(task.group);
  } else {
    layer.tokens.insert(layer.tokens.end(), group.sparse.begin(), group.sparse.end());
  }
}

void EntryWalk::DecideLeaving(const Task& task, const LexemeTokens::Leaving& group,
                              const ParserConfig& config, NewLayers& layers, MaskParts& parts) {
  Shifter& shifter = recognizer_.shifter();
  TrieWalk::State state = nullptr;
  ByteSet bytes;
  const int64_t shift_height = shifter.HeightReadBy([&] {
    state = walk_.AfterLexeme(config);
    bytes = TrieWalk::NextBytes(state) & task.bytes;
  });
  const size_t shift_depth = layers.DepthOf(shift_height);
  layers.Defer(task, shift_depth);
  for (const ParserConfig& next : TrieWalk::ConfigsAt(state)) {
    layers.At(shift_depth).unguarded_bytes |=
        lexer_.GuardedNextBytes(next.lexeme) & ~group.recorded_bytes;
  }
  bytes.ForEach([&](uint8_t byte) {
    const int64_t height =
        shifter.HeightReadBy([&] { walk_.AllowSuffixes(state, group, byte, walked_); });
    // A token that needs the text must be listed as unverified each time.
    const size_t depth = walked_.unverified.empty() ? std::max(layers.DepthOf(height), shift_depth)
                                                    : layers.unkept_depth();
    if (depth > shift_depth)
      layers.Defer({task.group, task.state, true, ByteSet::Range(byte, byte)}, depth);
    std::vector<TokenId>& tokens = layers.At(depth).tokens;
    tokens.insert(tokens.end(), walked_.tokens.begin(), walked_.tokens.end());
    std::ranges::copy(walked_.unverified, std::back_inserter(parts.unverified));
    walked_.tokens.clear();
    walked_.unverified.clear();
  });
}

EntryWalk::BoundEntry* EntryWalk::Bind(const Fingerprint& key,
                                       const std::shared_ptr<const LexemeTokens>& entry,
                                       LexerState state) {
  BoundEntry& known = bound_entries_[{key, state}];
  if (known.entry.lock() == entry) return &known;
  BoundEntry bound = {entry, ++last_id_};
  bound.tasks.reserve(entry->staying.size() + entry->leaving.size());
  for (int32_t i = 0; i < std::ssize(entry->staying); ++i)
    bound.tasks.push_back({i, lexer_.Step(state, entry->staying[i].witness)});
  for (int32_t i = 0; i < std::ssize(entry->leaving); ++i) {
    const LexemeTokens::Leaving& group = entry->leaving[i];
    const LexerState end = lexer_.Step(state, group.witness);
    if (MayLeave(end, group)) bound.tasks.push_back({i, end, true, group.bytes});
  }
  if (known.id == 0)
    recognizer_.budget().Allocate(2 * sizeof(bound) + bound.tasks.capacity() * sizeof(Task));
  return recognizer_.budget().spent() ? nullptr : &(known = std::move(bound));
}

// Few tokens go on after a keyword, and most of those go on with nothing that may follow it.
bool EntryWalk::MayLeave(LexerState state, const LexemeTokens::Leaving& group) {
  if (lexer_.mode(state) == Lexer::Mode::kAnyMatch) return !group.suffixes.empty();
  if (group.suffixes.size() > kMaxRareSuffixCount) return true;
  return std::ranges::any_of(lexer_.ends(state), [&](const LexemeEnd& end) {
    const ByteSet bytes = recognizer_.contextual_lexer().NextBytesAfter(end);
    return !(bytes & group.bytes).empty() || !(bytes & ~group.recorded_bytes).empty();
  });
}

}  // namespace lockstep::grammar
