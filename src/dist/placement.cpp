#include "dist/placement.h"

#include <unistd.h>

#include <array>

#include "base/error.h"
#include "dist/network.h"
#include "io/process.h"

namespace diptych {
namespace {

struct Launcher {
  const char* rank;
  const char* ranks;
  const char* local_rank;
  const char* local_ranks;
};

// Innermost first: srun may start mpirun's daemons, and either may start torchrun. A batch script has SLURM_NTASKS
// though it is one process, so only a step's own count will do.
constexpr std::array<Launcher, 4> kLaunchers{{
    {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"},
}};

// Below the ports that the kernel hands out by itself.
constexpr uint64_t kFirstPort = 15000;
constexpr uint64_t kPorts = 15000;

std::optional<int64_t> number_in(const char* variable) {
  const std::string text = environment(variable);
  const std::optional<int64_t> number = parse_int(trim(text));
  if (!text.empty() && number.value_or(-1) < 0) fail_usage(variable, " is '", text, "', and must be a whole number");
  return number;
}

// A shell from `srun --pty` is one task of a step whose others run no such command.
bool is_slurm_shell() { return !environment("SLURM_PTY_PORT").empty() && isatty(STDIN_FILENO) != 0; }

// Nodes need not go by their host names. The controller is asked only if this one does not, since every rank would ask.
std::string slurm_address(const std::string& node) {
  const std::string own = environment("SLURMD_NODENAME");
  if (own.empty() || split(own, ".")[0] == split(host_name(), ".")[0]) return node;
  const std::string shown = in_context("cannot find the address of the node " + node + ", so set MASTER_ADDR", [&] {
    return run_command({"scontrol", "--oneliner", "show", "node", node}, /*silent_seconds=*/120).output;
  });
  for (const std::string_view word : split(shown, " ")) {
    if (word.starts_with("NodeAddr=")) return std::string(word.substr(9));
  }
  fail("cannot find the address of the node ", node, ". Set MASTER_ADDR.");
}

std::string find_host(bool one_machine) {
  if (std::string host = environment("MASTER_ADDR"); !host.empty()) return host;
  if (one_machine) return "127.0.0.1";
  // mpirun's own step leaves out the node that it runs on.
  const bool by_srun = environment("OMPI_COMM_WORLD_SIZE").empty() && environment("MPI_LOCALNRANKS").empty();
  const std::string nodes = environment(by_srun ? "SLURM_STEP_NODELIST" : "SLURM_JOB_NODELIST");
  if (nodes.empty()) fail_usage("the ranks have no rendezvous. Set MASTER_ADDR to the host of rank 0.");
  return slurm_address(first_host(nodes));
}

uint16_t parse_port(std::string_view text, const char* origin) {
  const int64_t port = parse_int(trim(text)).value_or(0);
  if (port < 1 || port > UINT16_MAX) fail_usage(origin, " has the port '", text, "', which is not from 1 to 65535");
  return port;
}

// Two jobs on one node must not share a rendezvous, so the port comes from the job's name.
uint16_t find_port() {
  if (const std::string port = environment("MASTER_PORT"); !port.empty()) return parse_port(port, "MASTER_PORT");
  std::string job = environment("PMIX_NAMESPACE");
  if (job.empty()) job = environment("SLURM_JOB_ID") + "." + environment("SLURM_STEP_ID");
  if (job == ".") fail_usage("the ranks have no rendezvous. Set MASTER_PORT to a free port on the host of rank 0.");
  return kFirstPort + std::hash<std::string>()(job) % kPorts;
}

void find_store(Placement& placement, const std::string& url, bool one_machine) {
  if (!url.empty() && url != "env://" && url != "None") {
    const size_t colon = url.rfind(':');
    if (!url.starts_with("tcp://") || colon < 7) fail_usage("--dist-url must be env:// or tcp://HOST:PORT");
    placement.host = replace_all(replace_all(url.substr(6, colon - 6), "[", ""), "]", "");
    placement.port = parse_port(url.substr(colon + 1), "--dist-url");
    return;
  }
  placement.host = find_host(one_machine);
  placement.port = find_port();
  placement.launcher_serves = environment("TORCHELASTIC_USE_AGENT_STORE") == "True";
  placement.attempt = environment("TORCHELASTIC_RESTART_COUNT");
}

}  // namespace

Placement find_placement(const LaunchOptions& options) {
  for (const Launcher& launcher : kLaunchers) {
    if (environment(launcher.rank).empty() || environment(launcher.ranks).empty()) continue;
    if (&launcher == &kLaunchers.back() && is_slurm_shell()) break;
    Placement placement{.rank = number_in(launcher.rank).value_or(0),
                        .ranks = number_in(launcher.ranks).value_or(1),
                        .local_rank = number_in(launcher.local_rank)};
    if (placement.rank >= placement.ranks) {
      fail_usage(launcher.rank, " is ", placement.rank, ", and must be below ", launcher.ranks, "=", placement.ranks);
    }
    const bool one_machine = parse_int(environment(launcher.local_ranks)) == placement.ranks;
    if (placement.ranks > 1) find_store(placement, options.url, one_machine);
    return placement;
  }
  if (options.nproc == 1 && number_in("WORLD_SIZE").value_or(1) > 1) {
    fail_usage(
        "WORLD_SIZE asks for several ranks, and RANK is not set. Start them with srun, mpirun, torchrun or --nproc.");
  }
  return {};
}

std::string first_host(std::string_view list) {
  std::string host;
  while (!list.empty() && list[0] != ',') {
    const size_t length = list[0] == '[' ? std::min(list.find(']'), list.size() - 1) + 1 : 1;
    host += list[0] == '[' ? list.substr(1, list.find_first_of("-,]") - 1) : list.substr(0, 1);
    list.remove_prefix(length);
  }
  return host;
}

}  // namespace diptych
