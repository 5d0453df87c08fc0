#include "models/fit.h"

#include <ATen/ops/_upsample_bicubic2d_aa.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/upsample_linear1d.h>
#include <ATen/ops/zeros.h>

#include <cmath>

#include "base/log.h"
#include "models/clip.h"

namespace diptych {
namespace {

int64_t area(Size size) { return int64_t{size.width} * size.height; }

// Weights that say nothing of themselves are taken to be for square images.
void fit_image_positions(const ResolvedModel& model, StateDict& state) {
  constexpr std::array kNames{"visual.positional_embedding", "visual.trunk.pos_embed",
                              "visual.attnpool.positional_embedding"};
  const ClipConfig& config = model.description.config;
  const auto found = state.find(kNames.at(config.image.index()));
  if (found == state.end() || found->second.dim() < 2) return;
  const int64_t extra = std::holds_alternative<SiglipTowerConfig>(config.image) ? 0 : 1;
  const int64_t count = found->second.size(-2) - extra;
  const Size to = config.image_grid();
  const int side = static_cast<int>(std::sqrt(std::max<int64_t>(count, 1)));
  const Size stated = model.trained_as ? model.trained_as->image_grid() : to;
  const Size from = area(stated) == count ? stated : Size{side, side};
  if (from == to || area(from) != count) return;
  log::info("Resizing the image's positions from ", from.height, "x", from.width, " to ", to.height, "x", to.width);
  found->second = resize_grid(found->second, extra, from, to);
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

void fit_together(ResolvedModel& model, StateDict& state) {
  if (!model.is_resumed) {
    fit_image_positions(model, state);
    fit_text_positions(model.description.config, state);
  } else if (model.description.config.init_logit_bias && !state.contains("logit_bias")) {
    fail("it was trained without a logit bias. Leave --siglip out to resume it, or start from it with --pretrained.");
  }
  fit_logit_bias(model.description, state);
  StateDict named;
  for (const auto& [name, tensor] : state) {
    named[Clip::part_of(name) == Clip::Part::kTextTower ? model.description.config.text_prefix() + name : name] =
        tensor;
    // A BatchNorm that open_clip has frozen does not save its count.
    if (name.ends_with(".running_var"))
      named.try_emplace(replace_all(name, "running_var", "num_batches_tracked"), at::zeros({}, at::kLong));
  }
  state = std::move(named);
}

void check_same_towers(const ClipConfig& trained_as, const ClipConfig& config) {
  ClipConfig trained = trained_as;
  trained.set_image_size(config.image_size());
  trained.text.context_length = config.text.context_length;
  if (trained.image != config.image || trained.text != config.text || trained.decoder != config.decoder)
    fail("it was trained with another config. Leave --model out to use its own.");
}

at::Tensor resize_grid(const at::Tensor& table, int64_t extra, Size from, Size to) {
  const at::Tensor rows = table.to(at::kFloat).reshape({1, extra + area(from), -1});
  const at::Tensor grid = rows.slice(1, extra).reshape({1, from.height, from.width, -1}).permute({0, 3, 1, 2});
  const at::Tensor resized = at::_upsample_bicubic2d_aa(grid, {to.height, to.width}, /*align_corners=*/false);
  const at::Tensor joined = at::cat({rows.slice(1, 0, extra), resized.flatten(2).transpose(1, 2)}, 1);
  return table.dim() == 2 ? joined[0] : joined;
}

}  // namespace diptych
