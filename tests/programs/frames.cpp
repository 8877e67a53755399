// Calls of every shape that C++ adds, ending in a read of standard input.
#include <cstdio>
#include <unistd.h>

static volatile int sink;

namespace {
__attribute__((noinline)) void hidden()
{
    char byte;
    dprintf(1, "ready 0 %d\n", getpid());
    sink = read(0, &byte, 1);
}
}

namespace solver {
template <typename T, int N> struct Grid {
    __attribute__((always_inline)) void fold() const
    {
        hidden();
        sink = N;
    }
    __attribute__((noinline)) T operator()(int index) const
    {
        fold();
        return T(index + sink);
    }
};

struct Base {
    virtual void step(double) = 0;
};

struct Euler : Base {
    __attribute__((noinline)) void step(double dt) override { sink = Grid<double, 3>()(int(dt)); }
};

template <typename T> __attribute__((noinline)) T run(Base &method, T dt)
{
    method.step(dt);
    return dt + sink;
}
}

int main(int argc, char **)
{
    solver::Euler euler;
    sink = solver::run(euler, 0.5f * argc);
    return sink;
}
