// Polling loops as C++ has them. Each runs in a child, once that is continued.
#include <mpi.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

using namespace std::chrono;
#define MODE(name) __attribute__((noinline)) void name(std::vector<MPI_Request> &all)

struct Pending {
    MPI_Request request;
    bool ready() { int flag; MPI_Test(&request, &flag, MPI_STATUS_IGNORE); return flag != 0; }
};

MODE(idle_sleep) { Pending one{all[0]}; while (!one.ready()) std::this_thread::sleep_for(1ms); }
MODE(idle_vector) {
    for (int flag = 0; !flag; std::this_thread::yield())
        MPI_Testall(all.size(), all.data(), &flag, MPI_STATUSES_IGNORE);
}
MODE(busy_clock) {
    Pending one{all[0]};
    for (auto end = steady_clock::now() + 99h; !one.ready() && steady_clock::now() < end;) {}
}
MODE(busy_atomic) {
    Pending one{all[0]};
    std::atomic<bool> stop{false};
    std::thread other([&] { pause(); stop = true; });
    while (!stop && !one.ready()) std::this_thread::sleep_for(1ms);
    other.join();
}

#define START(name) \
    if (int pid = fork()) { waitpid(pid, nullptr, WUNTRACED); printf("mode " #name " %d\n", pid); } \
    else { raise(SIGSTOP); name(all); abort(); }

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int word;
    std::vector<MPI_Request> all(1);
    MPI_Irecv(&word, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &all[0]);
    START(idle_sleep) START(idle_vector) START(busy_clock) START(busy_atomic)
    printf("ready 0 %d\n", getpid());
    fflush(stdout);
    pause();
}
