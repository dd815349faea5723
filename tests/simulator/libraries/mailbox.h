// Carries messages between the ranks of one communicator, as files in the device folder.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

namespace cudasim {

class Mailbox {
 public:
  Mailbox(const std::string& communicator, int size, int rank)
      : prefix_(Folder() + "/nccl-" + communicator), rank_(rank), sent_(size), received_(size) {}

  void Send(int peer, const std::string& message) {
    const std::string path = Path(rank_, peer, sent_.at(peer)++), draft = path + ".new";
    const int file = open(draft.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    Require(write(file, message.data(), message.size()) == std::ssize(message), draft);
    close(file);
    Require(std::rename(draft.c_str(), path.c_str()) == 0, path);
  }

  // Waits for a dead peer for ever, as NCCL does.
  std::string Receive(int peer, size_t bytes) {
    const std::string path = Path(peer, rank_, received_.at(peer)++);
    int file;
    while ((file = open(path.c_str(), O_RDONLY | O_CLOEXEC)) < 0) usleep(500);
    std::string message(bytes, 0);
    Require(read(file, message.data(), bytes) >= 0, path);
    close(file);
    unlink(path.c_str());
    return message;
  }

 private:
  static std::string Folder() {
    const char* folder = std::getenv("CUDASIM_DIR");
    return folder ? folder : ".";
  }

  // A lost message would hang its receiver, with nothing to say why.
  static void Require(bool worked, const std::string& path) {
    if (worked) return;
    std::perror(("cudasim: " + path).c_str());
    _exit(2);
  }

  std::string Path(int from, int to, uint64_t number) const {
    return prefix_ + "." + std::to_string(from) + "." + std::to_string(to) + "." +
           std::to_string(number);
  }

  std::string prefix_;
  int rank_;
  std::vector<uint64_t> sent_;
  std::vector<uint64_t> received_;
};

}  // namespace cudasim
