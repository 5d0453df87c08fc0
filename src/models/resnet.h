#pragma once

#include "image/preprocess.h"
#include "models/resnet_block.h"
#include "models/resnet_config.h"

namespace diptych {

// timm's ResNet or CLIP's, up to the pooling. To autograd it is one node.
class ResNet {
 public:
  ResNet(const Scope& scope, const ResNetConfig& config, const PreprocessConfig& preprocess);

  int64_t features() const { return blocks_.back().outputs(); }
  int64_t blocks() const { return std::ssize(blocks_); }

  // From [images, height, width, 3], in bytes or in fp32 on their scale, to [images, rows, columns, features] in the
  // compute type. If defined, `path_scales` is [blocks, images] in fp32 and multiplies each block's branch.
  at::Tensor feature_map(const at::Tensor& pixels, Statistics statistics, const at::Tensor& path_scales = {}) const;

  // Its mean, [images, features] in fp32. The statistics are the batch's if gradients are on.
  at::Tensor operator()(const at::Tensor& pixels, const at::Tensor& path_scales = {}) const;

  // Keeps only each block's input for the backward pass, and computes the rest again there.
  void set_recompute(bool recompute) { recompute_ = recompute; }

  // Gives the result of one rank with the whole batch. The ranks' batches must be of one size.
  void sync_statistics(const Group& group);

 private:
  struct Pass;
  at::Tensor stem_forward(Pass& pass) const;
  void stem_backward(const at::Tensor& grad, Pass& pass) const;
  void backward(at::Tensor grad, Pass& pass) const;

  PreprocessConfig preprocess_;
  at::ScalarType compute_type_;
  bool is_modified_;
  std::vector<NormedConvolution> stem_;
  std::vector<ResNetBlock> blocks_;
  bool recompute_ = false;
};

}  // namespace diptych
