#include "train/probe/prompts.h"

#include <algorithm>
#include <array>

namespace diptych {
namespace {

// The plain one, and the seven that OpenAI's notebook on prompts found to do as well as all 80.
constexpr std::array kTemplates{
    "a photo of a {}.",         "itap of a {}.",         "a bad photo of the {}.", "a origami {}.",
    "a photo of the large {}.", "a {} in a video game.", "art of the {}.",         "a photo of the small {}."};

}  // namespace

// A picture costs as much as 20 prompts, and 200 prompts take half a second on two cores.
std::vector<std::string> quick_templates(int64_t classes, int64_t pictures) {
  const int64_t count = std::clamp<int64_t>((200 + 2 * pictures) / classes, 1, kTemplates.size());
  return {kTemplates.begin(), kTemplates.begin() + count};
}

// The projection is linear in nearly all models. Where it is an MLP, the head follows its slope about the mean picture.
ZeroShotHead zero_shot_head(const Clip& model, const at::Tensor& texts, const at::Tensor& features) {
  const StateDict tower = weights_under(model.store().state(), kImagePrefix);
  const auto project = [&](const at::Tensor& rows) { return model.config().image->project(tower, rows); };
  const at::Tensor embeddings = project(features), mean = features.mean(0, /*keepdim=*/true);
  const at::Tensor step = features.square().mean().sqrt().add(1e-6), steps = step.expand(mean.size(1)).diag();
  const at::Tensor slope = project(mean.add(steps)).sub(project(mean.sub(steps))).div(step.mul(2));

  const double scale = model.logit_scale().value().exp().item<double>() / embeddings.norm(2, 1).mean().item<double>();
  const LinearHead head{texts.mm(slope.t()), texts.mv(project(mean).sub(mean.mm(slope))[0])};
  return {head.scaled(scale), embeddings.mm(texts.t()).argmax(1)};
}

}  // namespace diptych
