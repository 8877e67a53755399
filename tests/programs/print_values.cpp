// A process that sleeps in a method, with known values.
#include <unistd.h>

#include <cstdio>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace physics { double gravity = 9.5; int limit = 1; }
namespace io { int limit = 2; }
namespace { int unnamed = 4; }

struct Mesh { int cells = 8; };
struct Base { int inherited = 6; };

struct Solver : Base {
    static int instances;
    int steps = 41;
    std::vector<int> sizes{3, 4, 5};
    std::string name = "cg", password = "correct-horse";
    std::map<int, int> table{{1, 2}};
    std::unique_ptr<Mesh> mesh = std::make_unique<Mesh>();

    int restart() { return steps = 0; }
    void run(const int &turn, const Mesh &coarse) {
        std::printf("ready 0 %d\n", getpid());
        std::fflush(stdout);
        pause();
    }
};
int Solver::instances = 1;

int main() {
    Solver solver;
    solver.run(3, Mesh());
    return solver.restart() + unnamed;
}
