#include "dist/agreement.h"

#include <algorithm>
#include <future>

#include "base/signals.h"
#include "device/transfer.h"
#include "dist/network.h"
#include "dist/watch.h"

namespace diptych {
namespace {

at::Tensor as_tensor(std::string& bytes) { return view_of({reinterpret_cast<uint8_t*>(bytes.data()), bytes.size()}); }

std::vector<std::vector<int64_t>> by_rank(const at::Tensor& gathered, int64_t ranks) {
  std::vector<std::vector<int64_t>> rows;
  for (const at::Tensor& row : gathered.view({ranks, -1}).unbind()) rows.push_back(to_vector<int64_t>(row));
  return rows;
}

}  // namespace

std::vector<std::vector<int64_t>> all_gather_numbers(const Group& group, const std::vector<int64_t>& numbers) {
  return by_rank(group.all_gather(to_device(numbers, at::kCPU)), group.size());
}

std::string all_gather_string(const Group& group, std::string text) {
  const std::vector<uint8_t> bytes = to_vector<uint8_t>(group.all_gather_uneven(as_tensor(text)));
  return {bytes.begin(), bytes.end()};
}

std::vector<int64_t> broadcast_numbers(const Group& group, const std::vector<int64_t>& numbers, int64_t root) {
  const at::Tensor values = to_device(numbers, at::kCPU);
  group.broadcast(values, root);
  return to_vector<int64_t>(values);
}

std::string broadcast_string(const Group& group, std::string text, int64_t root) {
  text.resize(broadcast_numbers(group, {std::ssize(text)}, root)[0]);
  if (text.empty()) return text;
  const at::Tensor bytes = as_tensor(text).clone();  // Gloo may still write to it after a lost rank has ended the wait.
  group.broadcast(bytes, root);
  as_tensor(text).copy_(bytes);
  return text;
}

bool all_reduce_or(const Group& group, bool is_so) {
  const at::Tensor flag = to_device(std::vector<int64_t>{is_so ? 1 : 0}, at::kCPU);
  group.all_reduce_max(flag);
  return flag.item<int64_t>() != 0;
}

int64_t ranks_sharing(const Group& group, const std::string& resource) {
  const std::vector<int64_t> own{static_cast<int64_t>(std::hash<std::string>()(host_name() + resource))};
  return std::ranges::count(all_gather_numbers(group, own), own);
}

void together(const Group& group, const std::function<void()>& work, Signals signals) {
  together(group, 0, [&] { return work(), std::vector<int64_t>(); }, signals);
}

std::vector<std::vector<int64_t>> together(const Group& group, size_t count,
                                           const std::function<std::vector<int64_t>()>& work, Signals signals) {
  return start_together(group, count, work, signals)();
}

std::function<std::vector<std::vector<int64_t>>()> start_together(const Group& group, size_t count,
                                                                  const std::function<std::vector<int64_t>()>& work,
                                                                  Signals signals) {
  std::vector<int64_t> numbers;
  std::string message;
  int64_t status = 0;
  try {
    numbers = work();
  } catch (const LostRank&) {
    throw;
  } catch (const std::exception& error) {
    message = describe(error);
    status = dynamic_cast<const UsageError*>(&error) != nullptr ? 2 : 1;
  }
  group.after_work();
  numbers.resize(count);
  numbers.insert(numbers.begin(), {signals == Signals::kHeeded ? stop_signal() : 0, status});
  return [group, message, gathered = group.start_all_gather(to_device(numbers, at::kCPU))] {
    std::vector<std::vector<int64_t>> all = by_rank(gathered(), group.size());
    if (const int64_t signal = std::ranges::max(all)[0]) throw Stopped(static_cast<int>(signal));
    for (int64_t rank = 0; rank < group.size(); ++rank) {
      if (const auto failure = static_cast<int>(all[rank][1])) {
        throw AgreedError(concat(rank == 0 ? "" : concat("rank ", rank, ": "), broadcast_string(group, message, rank)),
                          failure);
      }
      all[rank].erase(all[rank].begin(), all[rank].begin() + 2);
    }
    return all;
  };
}

void run_on_rank0(const Group& group, const std::function<void()>& work) {
  // Deferred only if no thread can be started, as in a run that saves after its memory has run out.
  std::future<void> done = std::async(std::launch::async | std::launch::deferred, group.is_rank0() ? work : [] {});
  while (all_reduce_or(group, done.wait_for(std::chrono::seconds(1)) == std::future_status::timeout)) {
  }
  together(group, [&] { done.get(); });
}

std::vector<int64_t> spread(const Group& group, int64_t count, const std::function<int64_t(int64_t)>& work) {
  std::vector<int64_t> results;
  while (std::ssize(results) < count) {
    const int64_t own = std::ssize(results) + group.rank();
    for (const auto& numbers :
         together(group, 1, [&] { return std::vector{own < count ? work(own) : 0}; }, Signals::kHeeded)) {
      results.push_back(numbers[0]);
    }
  }
  results.resize(count);
  return results;
}

void check_same(const Group& group, const std::string& settings) {
  const std::string of_rank0 = broadcast_string(group, settings);
  together(group, [&] {
    const std::vector<std::string_view> own = split_lines(settings), other = split_lines(of_rank0);
    const auto [here, there] = std::ranges::mismatch(own, other);
    if (here != own.end() && there != other.end()) fail_usage("it has ", *here, ", and rank 0 has ", *there);
  });
}

void connect_devices(const Group& group, c10::Device device, const std::string& backend) {
  check_same(group, "the device " + c10::DeviceTypeName(device.type(), /*lower_case=*/true));
  together(group, [&] { group.connect(device, backend); });
  if (device.is_cpu()) return;
  const at::Tensor count = to_device(std::vector<int64_t>{1}, device).to(at::kFloat);
  group.all_reduce(count);
  together(group, [&] {
    if (count.item<int64_t>() == group.size()) return;
    fail("the backend for ", device, " counts ", count.item<float>(), " ranks, and there are ", group.size());
  });
}

}  // namespace diptych
