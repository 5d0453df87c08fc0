#include "dist/rendezvous.h"

#include <c10/util/Logging.h>

#include <algorithm>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "base/log.h"
#include "base/patience.h"
#include "dist/backends.h"
#include "dist/network.h"
#include "dist/watch.h"

namespace diptych {
namespace {

using Store = c10::intrusive_ptr<c10d::Store>;
using c10d::ProcessGroupGloo;

constexpr double kLeastRendezvousSeconds = 10;

std::chrono::milliseconds as_time(double seconds) { return std::chrono::milliseconds(std::llround(1000 * seconds)); }

Store connect(const Placement& placement, bool serves, double seconds) {
  c10d::TCPStoreOptions options{
      .port = placement.port, .isServer = serves, .waitWorkers = false, .timeout = as_time(seconds)};
  // By itself the store would listen on every interface.
  if (serves && names_loopback(placement.host)) {
    options.masterListenFd =
        placement.listener ? *placement.listener : listen_on(placement.host, placement.port).descriptor;
  }
  options.useLibUV = false;  // Not every LibTorch is built with it.
  return c10::make_intrusive<c10d::TCPStore>(placement.host, options);
}

// A launcher's store outlives the job, and a script under it may run several commands one after another.
std::string claim_prefix(c10d::Store& store, const Placement& placement) {
  const std::string attempt = "diptych/" + placement.attempt;
  return concat(attempt, "/", store.add(concat(attempt, "/commands of ", placement.rank), 1));
}

Store under(const std::string& prefix, const Store& store) {
  return c10::make_intrusive<c10d::PrefixStore>(prefix, store);
}

// Each rank's machine, once all have come.
std::vector<std::string> wait_for_all(c10d::Store& store, const Placement& placement, double seconds) {
  const std::string own = concat(placement.rank, " ", host_name(), "\n");
  store.append("ranks", {own.begin(), own.end()});
  store.add("arrived", 1);
  Patience silence(kLeastRendezvousSeconds);
  for (Patience patience(seconds); store.add("arrived", 0) < placement.ranks && !patience.runs_out();) {
    std::this_thread::sleep_for(Patience::kNap);
    if (!silence.runs_out()) continue;
    log::info("Waiting for the other ranks: ", store.add("arrived", 0), " of ", placement.ranks, " have come");
    silence.renew();
  }
  std::vector<std::string> hosts(placement.ranks);
  const std::string lines = store.get_to_str("ranks");
  for (const std::string_view line : split_lines(lines)) {
    const int64_t rank = parse_int(line.substr(0, line.find(' '))).value_or(0);
    if (rank >= placement.ranks || !hosts[rank].empty())
      fail("there is another rank ", rank, ", perhaps of another job");
    hosts[rank] = line.substr(line.find(' ') + 1);
  }
  std::vector<std::string> absent;
  for (size_t rank = 0; rank < hosts.size(); ++rank) {
    if (hosts[rank].empty()) absent.push_back(std::to_string(rank));
  }
  if (!absent.empty()) fail("rank ", join_some(absent, 8), " has not come in ", seconds, " seconds (--stall-timeout)");
  return hosts;
}

// That of the interface that leads to rank 0, so that naming its InfiniBand address chooses that network.
std::optional<std::string> own_address(const std::string& rank0, const std::vector<std::string>& hosts) {
  std::optional<std::string> own = address_towards(rank0);
  // Debian gives a machine's own name a loopback address, which other machines cannot reach.
  const auto other =
      std::ranges::find_if(hosts, [own_name = host_name()](const auto& host) { return host != own_name; });
  if (own && names_loopback(*own) && !names_loopback(rank0) && other != hosts.end()) return address_towards(*other);
  return own;
}

c10::intrusive_ptr<ProcessGroupGloo::Options> gloo_options(const std::optional<std::string>& own, double seconds) {
  auto options = ProcessGroupGloo::Options::create(as_time(seconds));
  const std::string interfaces = environment("GLOO_SOCKET_IFNAME");
  if (!interfaces.empty()) {
    for (const std::string_view name : split(interfaces, ",")) {
      options->devices.push_back(ProcessGroupGloo::createDeviceForInterface(std::string(name)));
    }
  } else if (own) {
    options->devices.push_back(ProcessGroupGloo::createDeviceForHostname(*own));
  } else {
    options->devices.push_back(ProcessGroupGloo::createDefaultDevice());
  }
  options->threads = 2 * static_cast<int>(options->devices.size());
  return options;
}

}  // namespace

Rendezvous rendezvous(const Placement& placement, const LaunchOptions& options) try {
  // c10d logs a stack trace for each broken connection, and the error that follows says more.
  if (environment("TORCH_CPP_LOG_LEVEL").empty()) FLAGS_caffe2_log_level = 3;
  const double seconds = std::clamp(options.stall_seconds, kLeastRendezvousSeconds, options.most_rendezvous_seconds);
  const Store whole = connect(placement, placement.rank == 0 && !placement.launcher_serves, seconds);
  const std::string prefix = claim_prefix(*whole, placement);
  const Store store = under(prefix, whole);
  std::vector<std::string> hosts = wait_for_all(*store, placement, seconds);
  const int64_t local_rank =
      placement.local_rank.value_or(std::count(hosts.begin(), hosts.begin() + placement.rank, hosts[placement.rank]));
  const auto make_gloo = [own = own_address(placement.host, hosts), seconds](const Store& at, int64_t rank,
                                                                             int64_t ranks) {
    const auto silence = silence_output();
    return c10::make_intrusive<ProcessGroupGloo>(at, rank, ranks, gloo_options(own, seconds));
  };
  const auto gloo = make_gloo(under("gloo", store), placement.rank, placement.ranks);
  const Store listening = under(prefix, connect(placement, /*serves=*/false, seconds));
  const auto watch = std::make_shared<Watch>(listening, store, placement.rank, std::move(hosts));
  const auto open_store = [=] { return under(prefix + "/devices", connect(placement, /*serves=*/false, seconds)); };
  return {Group(std::make_shared<Group::Link>(gloo, watch, options.stall_seconds, local_rank, open_store, make_gloo,
                                              placement.rank)),
          watch};
} catch (const std::exception& error) {
  fail("rank ", placement.rank, " failed in the rendezvous at rank 0's address ", placement.host, ":", placement.port,
       ": ", describe(error));
}

}  // namespace diptych
