// Lets Python exit while a daemon thread generates.
//
// An exiting Python ends any thread that asks for the GIL, by unwinding its stack. Paddle asks in a
// destructor, where that aborts the process. Such a thread now sleeps until the process is gone.

#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <exception>

namespace fg {
namespace {

bool python_is_exiting() {
  const auto is_initialized = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "Py_IsInitialized"));
  return is_initialized && !is_initialized();
}

const std::terminate_handler earlier_handler = std::set_terminate([] {
  const bool main_thread = syscall(SYS_gettid) == getpid();
  while (!main_thread && !std::current_exception() && python_is_exiting()) pause();
  earlier_handler();
});

}  // namespace
}  // namespace fg
