#include <ATen/ops/_upsample_bicubic2d_aa.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/upsample_bicubic2d.h>
#include <ATen/ops/upsample_linear1d.h>
#include <ATen/ops/zeros.h>

#include <cmath>

#include "base/log.h"
#include "models/clip/clip.h"
#include "pretrained/load.h"

namespace diptych {
namespace {

int64_t area(Size size) { return int64_t{size.width} * size.height; }

// Resizes a table [..., extra + from, width] of `extra` rows and then a grid, as timm and open_clip do with
// `antialias`.
at::Tensor resize_grid(const at::Tensor& table, int64_t extra, Size from, Size to, bool antialias) {
  const at::Tensor rows = table.to(at::kFloat).reshape({1, extra + area(from), -1});
  const at::Tensor grid = rows.slice(1, extra).reshape({1, from.height, from.width, -1}).permute({0, 3, 1, 2});
  const at::Tensor resized = antialias
                                 ? at::_upsample_bicubic2d_aa(grid, {to.height, to.width}, /*align_corners=*/false)
                                 : at::upsample_bicubic2d(grid, {to.height, to.width}, /*align_corners=*/false);
  const at::Tensor joined = at::cat({rows.slice(1, 0, extra), resized.flatten(2).transpose(1, 2)}, 1);
  return table.dim() == 2 ? joined[0] : joined;
}

void fit_text_positions(const ClipConfig& config, StateDict& state) {
  const auto found = state.find("positional_embedding");
  const int64_t to = config.text.positions();
  if (found == state.end() || found->second.dim() != 2 || found->second.size(0) == to || found->second.numel() == 0)
    return;
  log::info("Resizing the text's positions from ", found->second.size(0), " to ", to);
  found->second =
      at::upsample_linear1d(found->second.to(at::kFloat).t().unsqueeze(0), {to}, /*align_corners=*/false)[0].t();
}

void fit_logit_bias(ModelDescription& description, StateDict& state) {
  if (state.contains("logit_bias") && !description.config.init_logit_bias) {
    description.model_cfg["init_logit_bias"] = kSigmoidBias;
    description.config.init_logit_bias = kSigmoidBias;
  } else if (!state.contains("logit_bias") && description.config.init_logit_bias) {
    log::info("The weights have no logit bias, so it starts at 0, as in open_clip");
    state["logit_bias"] = at::zeros({}, at::kFloat);
  }
}

}  // namespace

void fit_positions(StateDict& weights, const std::string& prefix, const Outline& from, const Outline& to,
                   bool antialias) {
  const auto found = weights.find(prefix + to.positions);
  if (to.positions.empty() || found == weights.end() || found->second.dim() < 2) return;
  const int64_t count = found->second.size(-2) - to.extra_positions;
  const int side = static_cast<int>(std::sqrt(std::max<int64_t>(count, 1)));
  const Size grid = from.patches() == count ? from.grid : Size{side, side};
  if (grid == to.grid || area(grid) != count) return;
  log::info("Resizing the image's positions from ", grid.height, "x", grid.width, " to ", to.grid.height, "x",
            to.grid.width);
  found->second = resize_grid(found->second, to.extra_positions, grid, to.grid, antialias);
}

void fit_together(ResolvedModel& model, StateDict& weights) {
  const ClipConfig& config = model.description.config;
  if (!model.is_resumed) {
    fit_positions(weights, kImagePrefix, model.trained_as.value_or(config).image_outline(), config.image_outline());
    fit_text_positions(config, weights);
  } else if (config.init_logit_bias && !weights.contains("logit_bias")) {
    fail("it was trained without a logit bias. Leave --siglip out to resume it, or start from it with --pretrained.");
  }
  fit_logit_bias(model.description, weights);
  weights = with_text_prefix(weights, config);
}

}  // namespace diptych
