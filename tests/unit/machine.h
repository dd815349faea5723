// A snapshot to arrange cases in: one GPU with 900 MiB in use, init, and a shell.
#pragma once

#include "observe/snapshot.h"

namespace cudaclean {

struct Machine : Snapshot {
  static constexpr int kInit = 1, kShell = 5;
  static constexpr uint64_t kSecond = 1'000'000'000;

  Machine() {
    now_ns = 100 * kSecond;
    nvml.status = Nvml::Status::kFine;
    NvmlGpu& gpu = nvml.gpus.emplace_back();
    gpu.minor = 0;
    gpu.lists_clients = true;
    gpu.total_bytes = 1U << 30;
    gpu.used_bytes = 900U << 20;
    add(kInit, 0, "systemd").stat.session = kInit;
    add(kShell, kInit, "bash").stat.terminal = 1;
  }

  // In the shell's session.
  Task& add(int pid, int parent, const std::string& command) {
    Task& task = tasks[pid];
    task.stat = {.pid = pid,
                 .state = 'S',
                 .parent = parent,
                 .group = kShell,
                 .session = kShell,
                 .stack_start = static_cast<uint64_t>(pid) << 12};
    task.name = task.command = command;
    task.program = command == "bash" ? Program::kShell : Program::kOther;
    task.namespace_pid = pid;
    task.namespace_session = kShell;
    task.uid = 1000;
    task.runs_python = command.starts_with("python");
    return task;
  }

  // With a context of its own.
  Task& trainer(int pid, int parent, const std::string& command = "python train.py") {
    Task& task = add(pid, parent, command);
    task.open_devices = {"nvidiactl", "nvidia-uvm", "nvidia0"};
    task.context_devices = task.mapped_devices = {"nvidia0"};
    task.has_driver_thread = true;
    return task;
  }

  // With variables that its parent lacks, and with no connection yet.
  Task& rank(int pid, int parent, const char* launchers_mark = "TORCHELASTIC_RESTART_COUNT") {
    Task& task = trainer(pid, parent);
    const bool of_torchrun = std::string_view(launchers_mark).starts_with("TORCH");
    if (of_torchrun) task.stat.session = task.stat.group = pid;
    const std::string number = "LOCAL_RANK=" + std::to_string(pid);
    const char* const variables[] = {number.c_str(),
                                     of_torchrun ? "TORCHELASTIC_RUN_ID=none" : nullptr,
                                     "TORCHELASTIC_RESTART_COUNT=0", nullptr};
    task.ranks = RankVariables(variables);
    task.environment = {{launchers_mark, "0"}, {"MASTER_PORT", "29500"}};
    return task;
  }

  Connection& connect(Task& from, int to) {
    const ino_t socket = connections.size() + 1;
    from.sockets.insert(socket);
    return connections[socket] = {{std::to_string(from.stat.pid), std::to_string(to)}};
  }

  // Returns the second.
  Task& connected(Task& one, Task& other) {
    connect(one, other.stat.pid);
    connect(other, one.stat.pid);
    return other;
  }

  // Gives a worker the pipes of multiprocessing, whose other ends its starter has.
  static Task& with_sentinels(Task& task, Task* starter = nullptr) {
    const auto inode = static_cast<ino_t>(task.stat.pid) * 2;
    task.reads_null = true;
    task.pipes.insert(task.pipes.end(), {{inode, false}, {inode + 1, true}});
    if (starter != nullptr)
      starter->pipes.insert(starter->pipes.end(), {{inode, true}, {inode + 1, false}});
    return task;
  }

  // With the files of the process that forked it.
  Task& fork(int pid, int parent) {
    Task& task = trainer(pid, parent);
    task.has_driver_thread = false;
    task.stat.flags = 0x40;
    if (tasks.at(parent).holds()) task.stat.stack_start = tasks.at(parent).stat.stack_start;
    return task;
  }

  Process& ledger(Task& task) {
    Process& process = processes.emplace_back();
    process.pid = task.stat.pid;
    process.inode = static_cast<ino_t>(task.stat.pid);
    process.file_owner = task.uid;
    process.state = State::kRunning;
    process.header.gpu_count = 1;
    task.mapped_ledgers = {process.inode};
    return process;
  }

  // Of the ended process that forked `heir`.
  Process& origin(Task& heir, ledger::End how) {
    Process& process = ledger(heir);
    heir.mapped_ledgers.clear();
    heir.has_shim = true;
    process.state = how == ledger::End::kExit ? State::kExited : State::kKilled;
    process.header.ending.how = how;
    process.header.owner.stack_start = heir.stat.stack_start;
    process.header.owner.session = kShell;
    process.header.totals[0].live_bytes = 800U << 20;
    return process;
  }
};

}  // namespace cudaclean
