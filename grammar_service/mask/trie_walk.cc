#include "grammar_service/mask/trie_walk.h"

#include <algorithm>
#include <utility>

namespace lockstep::grammar {
namespace {

// More than a place's time, so that the step limit bounds a walk's memory too.
constexpr int kStepsPerWalkState = 128;
constexpr size_t kMaxKeptPlaceCount = 128;

// Equal readings make different places by how they go on.
enum Variety { kWhole, kGuessed, kOpened, kEnded };

}  // namespace

int64_t TrieWalk::Finish() {
  if (entries_.size() > kMaxKeptPlaceCount || recognizer_.budget().spent()) {
    entries_.clear();
    places_.clear();
  }
  return std::exchange(lowest_height_, kUnbounded);
}

bool TrieWalk::Find(const Readings& readings, int variety, Place& place) {
  Fingerprinter fingerprinter;
  fingerprinter.Add(variety);
  for (const Reading& reading : readings)
    fingerprinter.Add(reading.lexeme, reading.scanner, reading.stack->fingerprint);
  const auto [known, is_new] = places_.try_emplace(fingerprinter.Finish());
  if (is_new) {
    recognizer_.budget().Spend(kStepsPerWalkState);
    known->second = &entries_.emplace_back();
  }
  place = known->second;
  return is_new;
}

void TrieWalk::NoteHeight(Place place) {
  place->lowest_height = std::min(place->lowest_height, recognizer_.shifter().lowest_height_read());
}

TrieWalk::Place TrieWalk::From(Openings openings) {
  Place place = nullptr;
  if (Find(openings.readings, kOpened, place)) place->openings = std::move(openings);
  return place;
}

TrieWalk::Place TrieWalk::AfterLexeme(const Reading& reading) {
  Place place = nullptr;
  if (Find({reading}, kEnded, place)) {
    recognizer_.OpenAfterLexeme(reading, place->openings);
    NoteHeight(place);
  }
  return place;
}

const ByteSet& TrieWalk::NextBytes(Place place) {
  if (!std::exchange(place->is_open, true) && !recognizer_.budget().spent()) {
    if (!place->readings.empty()) {
      place->openings = recognizer_.Open(place->readings);
      NoteHeight(place);
    }
    for (const Reading& reading : place->openings.readings) {
      place->next_bytes |= recognizer_.automaton().lexer.next_bytes(reading.lexeme);
    }
  }
  lowest_height_ = std::min(lowest_height_, place->lowest_height);
  return place->next_bytes;
}

TrieWalk::Place TrieWalk::Discover(Place place, uint8_t byte) {
  if (!NextBytes(place).Has(byte) || recognizer_.budget().spent()) return nullptr;
  Readings readings = recognizer_.Step(place->openings, byte);
  Transition transition = {ByteSet::All(), nullptr};
  if (!readings.empty()) {
    bool is_guess = place->is_guess;
    for (Reading& reading : readings) {
      reading.size_bytes = 0;
      is_guess = is_guess || recognizer_.IsGuess(reading);
    }
    if (Find(readings, is_guess ? kGuessed : kWhole, transition.next)) {
      transition.next->readings = std::move(readings);
      transition.next->is_guess = is_guess;
    }
  }
  NoteHeight(place);
  for (const Reading& reading : place->openings.readings) {
    transition.bytes &= recognizer_.automaton().lexer.TransitionOf(reading.lexeme, byte).bytes;
  }
  return place->transitions.emplace_back(transition).next;
}

void TrieWalk::AllowFrom(Place place, TokenTrie::NodeId node, MaskParts& parts) {
  if (const TokenId token = trie_[node].token; token != TokenTrie::kNoToken) {
    parts.tokens.push_back(token);
    if (place->is_guess) parts.doubtful.push_back(token);
  }
  if (trie_[node].child_count > 0) AllowBelow(place, node, parts);
}

void TrieWalk::AllowThrough(Place place, uint8_t byte, std::span<const TokenTrie::NodeId> nodes,
                            MaskParts& parts) {
  Entry* next = Next(place, byte);
  if (next != nullptr && !recognizer_.budget().Spend(nodes.size() / 2)) return;
  for (size_t i = 0; next != nullptr && i < nodes.size(); ++i) AllowFrom(next, nodes[i], parts);
}

void TrieWalk::AllowBelow(Place place, TokenTrie::NodeId node, MaskParts& parts) {
  if (!recognizer_.budget().Spend(1 + trie_[node].child_count / 8)) return;
  const ByteSet& next_bytes = NextBytes(place);
  for (TokenTrie::NodeId child = trie_[node].first_child, end = trie_[node].end_child();
       child < end; ++child) {
    if (!next_bytes.Has(trie_.byte(child))) continue;
    if (Entry* next = Next(place, trie_.byte(child))) AllowFrom(next, child, parts);
  }
}

void TrieWalk::Compare(Place twin, Place place, TokenTrie::NodeId node,
                       std::optional<uint8_t> telling_byte, std::vector<TokenId>& lost,
                       std::vector<TokenId>& doubtful) {
  if (!recognizer_.budget().Spend(1 + trie_[node].child_count / 8)) return;
  const ByteSet& next_bytes = NextBytes(twin);
  NextBytes(place);
  for (TokenTrie::NodeId child = trie_[node].first_child; child < trie_[node].end_child();
       ++child) {
    const uint8_t byte = trie_.byte(child);
    if (!next_bytes.Has(byte)) continue;
    if (telling_byte && byte != *telling_byte && !trie_.MayHaveBelow(child, *telling_byte))
      continue;
    Entry* twin_next = Next(twin, byte);
    Entry* next = Next(place, byte);
    if (twin_next == next || twin_next == nullptr) continue;
    const TokenId token = trie_[child].token;
    if (next == nullptr) {
      if (token != TokenTrie::kNoToken) lost.push_back(token);
      lost.insert(lost.end(), trie_.TokensBelow(child).begin(), trie_.TokensBelow(child).end());
      continue;
    }
    if (token != TokenTrie::kNoToken && next->is_guess) doubtful.push_back(token);
    Compare(twin_next, next, child, telling_byte, lost, doubtful);
  }
}

}  // namespace lockstep::grammar
