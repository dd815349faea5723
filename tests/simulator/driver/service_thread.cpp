// The real driver's teardown needs its own threads, so whoever stops every thread and then destroys
// a context hangs. This thread gives the simulator the same hazard.
#include <semaphore.h>

#include <csignal>

#include "driver/driver.h"

namespace cudasim {
namespace {

sem_t service_request;
sem_t service_reply;

void Await(sem_t& semaphore) {
  while (sem_wait(&semaphore) != 0) {
  }
}

void* Serve(void*) {
  for (;;) {
    Await(service_request);
    sem_post(&service_reply);
  }
  return nullptr;
}

}  // namespace

CUresult StartServiceThread() {
  static bool started = false;
  if (started) return CUDA_SUCCESS;
  sem_init(&service_request, 0, 0);
  sem_init(&service_reply, 0, 0);
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread;
  started = pthread_create(&thread, nullptr, Serve, nullptr) == 0;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (!started) return CUDA_ERROR_OPERATING_SYSTEM;
  pthread_setname_np(thread, "cuda-EvtHandlr");
  pthread_detach(thread);
  return CUDA_SUCCESS;
}

void WaitForServiceThread() {
  sem_post(&service_request);
  Await(service_reply);
}

}  // namespace cudasim
