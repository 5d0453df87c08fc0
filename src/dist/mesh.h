#pragma once

#include "dist/group.h"

namespace diptych {

// A job's ranks as replicas of a pipeline. The stages of one replica are neighbours, and so share a machine.
struct Mesh {
  // A collective, unless there is one stage. The ranks must divide into `stage_count`.
  explicit Mesh(const Group& all = {}, int64_t stage_count = 1) : world(all), replicas(all) {
    if (stage_count == 1) return;
    const auto replica_of = [&](int64_t rank) { return rank / stage_count; };
    replicas = all.split([&](int64_t rank) { return rank % stage_count; });
    stages = all.split(replica_of);
    stages_backwards = all.split(replica_of);
  }

  int64_t rank_of(int64_t replica, int64_t stage) const { return replica * stages.size() + stage; }
  bool is_last_stage() const { return stages.rank() + 1 == stages.size(); }

  Group world;
  Group replicas;  // Those with this rank's stage, and other samples.
  Group stages;    // Those with this rank's samples.

  // The same ranks again. A device's backend keeps transfers in one order, so opposing ones would wait for each other.
  Group stages_backwards;
};

}  // namespace diptych
