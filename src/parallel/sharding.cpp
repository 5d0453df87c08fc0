#include "parallel/sharding.h"

#include <ATen/ops/empty.h>
#include <c10/util/ScopeExit.h>

#include "dist/agreement.h"

namespace diptych {
namespace {

constexpr int64_t kNoUnit = INT64_MAX;

}  // namespace

Sharding::Sharding(ParameterStore& store, const ParallelOptions& options, at::ScalarType reduce_type)
    : mesh_(store.mesh()), options_(options), reduce_type_(reduce_type), on_device_(store.runtime().device) {
  for (FlatParameter& flat : store.divided()) {
    if (units_.empty() || &units_.back().flats[0]->block() != &flat.block()) units_.emplace_back();
    units_.back().flats.push_back(&flat);
  }
  for (Unit& unit : units_) {
    Module& block = unit.flats[0]->block();
    block.before_forward([this, &unit](const Module& /*block*/) { enter({&unit, Pass::kForward}); });
    block.before_backward([this, &unit](const Module& /*block*/) { enter({&unit, Pass::kBackward}); });
  }
}

void Sharding::enter(Visit visit) {
  Unit& unit = *visit.unit;
  if (is_lending_) {
    const int64_t wanted = &unit - units_.data();
    while (current_.unit != &unit) serve(wanted);
    return;
  }
  if (visit == current_) return;
  this_step_.push_back(visit);
  const Visit left = std::exchange(current_, visit);
  if (left.unit != &unit || left.pass == Pass::kBackward) leave(left);
  start_gathering(visit);
  start_gathering(foresee());
  finish_gathering(unit);
  if (visit.pass == Pass::kForward || !unit.grads.empty()) return;
  for (const FlatParameter* flat : unit.flats) {
    const bool needs_room = flat->is_trained() && flat->slices() > 1;
    unit.grads.push_back(needs_room ? at::empty(flat->size(), on_device_.dtype(at::kFloat)) : at::Tensor());
    if (needs_room) flat->attach_grads(unit.grads.back());
  }
}

void Sharding::leave(Visit visit) {
  if (visit.unit == nullptr) return;
  const bool is_done = visit.pass == Pass::kBackward && (options_.fsdp || is_last_);
  if (is_done || (options_.fsdp && !options_.keeps_after_forward)) release(*visit.unit);
  if (is_done) start_reducing(*visit.unit);
}

// The next other block, if this step goes as the last did.
Sharding::Visit Sharding::foresee() const {
  size_t at = this_step_.size() - 1;
  if (at >= last_step_.size() || last_step_[at] != current_) return {};
  while (last_step_[at].unit == current_.unit) ++at;
  return last_step_[at];
}

void Sharding::end_backward() {
  leave(std::exchange(current_, {}));
  this_step_.emplace_back();
  if (is_last_) {
    for (Unit& unit : units_) {
      release(unit);
      start_reducing(unit);
    }
    last_step_ = std::exchange(this_step_, {});
  }
  finish_reducing();
  is_last_ = false;
}

// The backward pass of a table's look-up does not need the table.
void Sharding::start_gathering(Visit visit) {
  Unit* unit = visit.unit;
  if (unit == nullptr || !unit->values.empty()) return;
  const bool is_table =
      unit->flats.size() == 1 && std::ranges::none_of(unit->flats[0]->parameters(), &Parameter::is_matrix);
  if (visit.pass == Pass::kBackward && is_table) return;
  for (const FlatParameter* flat : unit->flats) {
    at::Tensor& whole = unit->values.emplace_back();
    if (flat->slices() == 1 || flat->stage() != mesh_.stages.rank()) continue;
    whole = at::empty(flat->size(), on_device_.dtype(flat->type()));
    mesh_.replicas.own_slice(whole).copy_(flat->own_values);
    unit->arrivals.emplace_back([flat, whole, wait = mesh_.replicas.start_all_gather_in_place(whole)] {
      wait();
      flat->attach_values(whole);
    });
  }
}

void Sharding::finish_gathering(Unit& unit) const {
  for (const Group::Wait& wait : std::exchange(unit.arrivals, {})) wait();
}

void Sharding::release(Unit& unit) const {
  finish_gathering(unit);
  for (size_t i = 0; i < unit.values.size(); ++i) {
    if (unit.values[i].defined()) unit.flats[i]->attach_values({});
  }
  unit.values.clear();
}

// One block's gradients travel at a time, which bounds the memory.
void Sharding::start_reducing(Unit& unit) {
  if (unit.grads.empty()) return;
  finish_reducing();
  for (size_t i = 0; i < unit.flats.size(); ++i) {
    if (!unit.grads[i].defined()) continue;
    FlatParameter* flat = unit.flats[i];
    for (const Parameter* parameter : flat->parameters()) parameter->grad().sum();  // Zeroes it if nothing was added.
    flat->attach_grads({});
    reducing_.emplace_back([flat, sum = mesh_.replicas.start_reduce_scatter(unit.grads[i].to(reduce_type_))] {
      flat->own_grad.add(sum());
    });
  }
  unit.grads.clear();
}

void Sharding::finish_reducing() {
  for (const Group::Wait& wait : std::exchange(reducing_, {})) wait();
}

void Sharding::with_every_block(const std::function<void()>& work) {
  if (units_.empty()) return work();
  const auto finish = c10::make_scope_exit([this] {
    mesh_.world.set_after_work(nullptr);
    is_lending_ = false;
    current_ = {};
    for (Unit& unit : units_) {
      unit.arrivals.clear();  // There are any only after a rank was lost.
      release(unit);
    }
  });
  is_lending_ = true;
  mesh_.world.set_after_work([this] {
    if (failure_) std::rethrow_exception(failure_);  // The others are still in that block's collectives.
    while (serve(kNoUnit)) {
    }
  });
  work();
}

// One round: the ranks say which block they wait for, and all get the first of those. Returns whether there was any.
bool Sharding::serve(int64_t wanted) {
  const int64_t first = std::ranges::min(all_gather_numbers(mesh_.world, {wanted}))[0];
  if (first == kNoUnit) return false;
  const bool has_room_for_all = !options_.fsdp && mesh_.stages.size() == 1;
  if (current_.unit != nullptr && !has_room_for_all) release(*current_.unit);
  current_ = {&units_[first]};
  try {
    lend(units_[first]);
  } catch (...) {
    failure_ = std::current_exception();
    throw;
  }
  return true;
}

// From its stage to the others.
void Sharding::lend(Unit& unit) {
  start_gathering({&unit});
  finish_gathering(unit);
  for (size_t i = 0; mesh_.stages.size() > 1 && i < unit.flats.size(); ++i) {
    const FlatParameter& flat = *unit.flats[i];
    const bool is_own = flat.stage() == mesh_.stages.rank();
    if (!is_own) unit.values[i] = at::empty(flat.size(), on_device_.dtype(flat.type()));
    mesh_.stages.broadcast(unit.values[i].defined() ? unit.values[i] : flat.own_values, flat.stage());
    if (!is_own) flat.attach_values(unit.values[i]);
  }
}

}  // namespace diptych
