#include "compute_service/backend/cpu/shortlist.h"

namespace lockstep::compute {
namespace {

class PanelList {
 public:
  PanelList(int panel_width, std::span<int> panels) : panel_width_(panel_width), panels_(panels) {}

  // Tokens must be added in ascending order.
  void Add(TokenId token) {
    if (token < end_) return;
    panels_[count_++] = token / panel_width_;
    end_ = token - token % panel_width_ + panel_width_;
  }

  int count() const { return count_; }

 private:
  const int panel_width_;
  const std::span<int> panels_;
  int count_ = 0;
  TokenId end_ = 0;
};

// Calls visit(token) for the allowed tokens whose upper end is not below `floor`.
template <typename Visit>
void ForEachReaching(const Kernels& kernels, std::span<const float> highs, const TokenMask& mask,
                     float floor, Visit visit) {
  const auto next = [&](TokenId from) {
    return from + kernels.count_below(highs.subspan(from), floor);
  };
  for (TokenId token = next(0); token < mask.token_count(); token = next(token + 1)) {
    if (mask.Allows(token)) visit(token);
  }
}

}  // namespace

int ListAllowedPanels(const TokenMask& mask, int panel_width, std::span<int> panels) {
  PanelList list(panel_width, panels);
  mask.ForEachAllowed([&](TokenId token) { list.Add(token); });
  return list.count();
}

int ListLivePanels(const Kernels& kernels, std::span<const float> input, const ErrorBounds& bounds,
                   const SamplingQuery& query, float* estimates, std::span<int> panels) {
  double squares = 0;
  for (const float value : input) squares += static_cast<double>(value) * value;
  const TokenMask& mask = *query.mask;
  Floors floors = {.logit = kernels.bound_logits(estimates, bounds, LengthBound(squares), mask)};
  const std::span<const float> highs(estimates, mask.token_count());
  PanelList list(kernels.panel_width, panels);
  const float temperature = query.spec.temperature;
  if (temperature == 0) {
    ForEachReaching(kernels, highs, mask, floors.logit, [&](TokenId token) { list.Add(token); });
    return list.count();
  }

  NoiseReader noise(query);
  ForEachReaching(kernels, highs, mask, floors.logit, [&](TokenId token) {
    floors.noise = std::min(floors.noise, Gumbel(noise.BitsOf(token)));
  });
  mask.ForEachAllowed([&](TokenId token) {
    const auto may_win = [&](float own) { return floors.MayWin(highs[token], temperature, own); };
    if (floors.MayBeGreatest(highs[token])) return list.Add(token);
    if (!may_win(kNoiseBound)) return;
    const uint32_t bits = noise.BitsOf(token);
    if (may_win(NoiseBoundOf(bits)) && may_win(Gumbel(bits))) list.Add(token);
  });
  return list.count();
}

}  // namespace lockstep::compute
